"""What every route goes through: the key, the limits, the errors' statuses, and the metrics."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from evenhand.agents.gateway.keys import KEY_HEADER, has_key, required_key
from evenhand.bandits.errors import Failure, InvalidInput, unknown
from evenhand.dashboards.metrics import GatewayMetrics
from evenhand.streams.client.errors import SharedId, UnknownId
from evenhand.streams.events import MAX_EVENT_BYTES, encode
from evenhand.streams.settings import Settings

MAX_IN_FLIGHT = 2048

_BODY_SECONDS = 10
_STATUSES = {UnknownId: 404, SharedId: 409}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}

Handler = Callable[[web.Request, bytes], Awaitable[web.Response]]
ErrorBody = Callable[[int, str, str | None], Any]  # status, message and field, as an error's body
_Body = TypeVar("_Body")
_Struct = TypeVar("_Struct", bound=msgspec.Struct)


class _HttpError(Exception):
    def __init__(self, status: int, message: str, field: str | None = None) -> None:
        self.status, self.message, self.field = status, message, field


def reply(status: int, body: Any) -> web.Response:
    line, headers = encode(body) + b"\n", _HEADERS.get(status)  # a whole line, for curl
    return web.Response(status=status, body=line, content_type="application/json", headers=headers)


def _error_body(_: int, message: str, field: str | None) -> object:
    """The shape of an error on our own routes."""
    return {"error": {"message": message, "field": field}}


def decode_body(body: bytes, kind: type[_Body]) -> _Body:
    try:
        return msgspec.json.decode(body, type=kind)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"cannot read the body: {error}".replace("$.", ""), "body") from None


def decode_strictly(body: bytes, kind: type[_Struct]) -> _Struct:
    """No caller has fields of its own here, so an unknown one is refused and not just noted."""
    for name in decode_body(body, dict[str, msgspec.Raw]):
        if name not in kind.__struct_fields__:
            raise unknown("field", name, kind.__struct_fields__, "body")
    return decode_body(body, kind)


class Middleware:
    def __init__(self, settings: Settings) -> None:
        self.in_flight = 0
        self.metrics = GatewayMetrics(settings.name)
        self._key = required_key(settings)

    def route(
        self,
        method: str,
        path: str,
        name: str,
        handler: Handler,
        error_body: ErrorBody = _error_body,
    ) -> web.RouteDef:
        """Define a route. `name` labels its metrics."""

        async def guarded(request: web.Request) -> web.Response:
            began = time.monotonic()
            try:
                response = await self._admit(request, handler)
            except _HttpError as error:
                body = error_body(error.status, error.message, error.field)
                response = reply(error.status, body)
            self.metrics.answered(name, response.status, time.monotonic() - began)
            return response

        return web.route(method, path, guarded)

    async def _admit(self, request: web.Request, handler: Handler) -> web.Response:
        if self._key and not has_key(request.headers, self._key):
            raise _HttpError(
                401, f"send the API key as `Authorization: Bearer KEY` or {KEY_HEADER}"
            )
        if self.in_flight >= MAX_IN_FLIGHT:
            raise _HttpError(503, f"the gateway already has {MAX_IN_FLIGHT:,} requests in hand")
        self.in_flight += 1
        try:
            return await handler(request, await _read_body(request))
        except InvalidInput as error:
            status = 413 if error.field == "size" else _STATUSES.get(type(error), 400)
            raise _HttpError(status, str(error), error.field) from None
        except RecursionError:  # a body that could just be decoded may not be encoded again
            raise _HttpError(400, "the body is nested too deep", "json") from None
        except Failure as error:
            raise _HttpError(503, str(error)) from None
        finally:
            self.in_flight -= 1


async def _read_body(request: web.Request) -> bytes:
    body, declared = bytearray(), request.content_length or 0
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            while max(declared, len(body)) <= MAX_EVENT_BYTES:
                if not (chunk := await request.content.readany()):
                    return bytes(body)
                body += chunk
    except TimeoutError:
        raise _HttpError(408, f"the body did not arrive within {_BODY_SECONDS} seconds") from None
    except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
        raise _HttpError(400, "the body is cut short, or not in its Content-Encoding") from None
    raise _HttpError(413, "the body is larger than 256 KiB", "size")
