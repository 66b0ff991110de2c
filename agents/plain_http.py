"""Serving the commonest requests straight from the socket, at a third of aiohttp's cost.

A request is *plain* if it is an HTTP/1.1 POST to one of a few exact paths, has a small body with
one Content-Length, asks nothing of the connection, and arrives promptly and alone. At the first
request that is not, the connection goes to aiohttp for good, with every byte that is unanswered.
So nothing is refused here, and aiohttp alone decides what unusual HTTP means.
"""

import asyncio
import logging
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus
from typing import NamedTuple, TypeAlias, cast

from aiohttp import web
from multidict import CIMultiDict

log = logging.getLogger(__name__)

_HEAD = re.compile(rb"POST ([!-~]+) HTTP/1\.1((?:\r\n[\w-]+:[ -~]*){1,64})")
_NOT_PLAIN = ("Transfer-Encoding", "Content-Encoding", "Expect", "Upgrade")
_MOST_HEAD_BYTES, _MOST_BODY_BYTES = 4096, 65_536
_ARRIVAL_SECONDS = 0.2  # many clients send the head and the body apart
_STATUS_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


class JsonResponse(NamedTuple):
    status: int
    body: bytes = b""

    def for_aiohttp(self) -> web.Response:
        kind, headers = "application/json" if self.body else None, _STATUS_HEADERS.get(self.status)
        return web.Response(status=self.status, body=self.body, content_type=kind, headers=headers)


PlainHandler: TypeAlias = Callable[[Mapping[str, str], bytes], Awaitable[JsonResponse]]


class _Head(NamedTuple):
    path: str
    headers: Mapping[str, str]
    body_length: int


class PlainConnection(asyncio.Protocol):
    """`routes` are by path. `full_server` makes the protocol that takes a connection over."""

    def __init__(
        self, routes: Mapping[str, PlainHandler], full_server: Callable[[], asyncio.Protocol]
    ) -> None:
        self._routes, self._full_server = routes, full_server
        self._loop = asyncio.get_running_loop()
        self._unanswered = b""
        self._answering: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._unanswered += data
        text, end, body = self._unanswered.partition(b"\r\n\r\n")
        head = _plain_head(text) if end and len(text) <= _MOST_HEAD_BYTES else None
        is_ours = head and head.path in self._routes and len(body) <= head.body_length
        if self._answering:
            self._transport.pause_reading()
        elif not is_ours and (end or len(text) > _MOST_HEAD_BYTES):
            self._hand_over()
        elif head and len(body) == head.body_length:
            self._stop_timer()
            self._unanswered = b""
            self._answering = self._loop.create_task(self._answer(head, body))
        elif not self._timer:
            self._timer = self._loop.call_later(_ARRIVAL_SECONDS, self._hand_over)

    async def _answer(self, head: _Head, body: bytes) -> None:
        try:
            status, text = await self._routes[head.path](head.headers, body)
        except Exception:
            log.exception("cannot answer a request to %s", head.path)
            status, text = 500, b""
        self._answering, transport = None, self._transport
        if not transport.is_closing():
            start = _response_start(status, int(time.time()))
            transport.write(b"%b%d\r\n\r\n%b" % (start, len(text), text))
            if self._unanswered or transport.get_write_buffer_size():
                self._hand_over()

    def _hand_over(self) -> None:
        self._stop_timer()
        if not (transport := self._transport).is_closing():
            transport.set_protocol(protocol := self._full_server())
            protocol.connection_made(transport)
            transport.resume_reading()
            protocol.data_received(self._unanswered)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None


@lru_cache(maxsize=1024)  # one client's heads differ in little but the length
def _plain_head(text: bytes) -> _Head | None:
    if not (match := _HEAD.fullmatch(text)):
        return None
    fields = [line.partition(":") for line in match[2].decode().split("\r\n")[1:]]
    headers = CIMultiDict((name, value.strip()) for name, _, value in fields)
    length = headers.get("Content-Length", "")
    is_plain = (
        len({name.lower() for name in headers}) == len(fields)
        and "Host" in headers
        and not any(name in headers for name in _NOT_PLAIN)
        and headers.get("Connection", "keep-alive").lower() == "keep-alive"
        and length.isdigit()
        and int(length) <= _MOST_BODY_BYTES
    )
    return _Head(match[1].decode(), headers, int(length)) if is_plain else None


@lru_cache(maxsize=16)
def _response_start(status: int, second: int) -> bytes:
    """Return the head, up to the value of its Content-Length."""
    headers = {"Date": formatdate(second, usegmt=True), "Content-Type": "application/json"}
    headers |= _STATUS_HEADERS.get(status, {}) | {"Content-Length": ""}
    lines = (f"{name}: {value}" for name, value in headers.items())
    return "\r\n".join([f"HTTP/1.1 {status} {HTTPStatus(status).phrase}", *lines]).encode()
