"""What every route goes through: the key, the limits, the errors' statuses, and the metrics."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from evenhand.agents.gateway.keys import KEY_HEADER, has_key, required_key
from evenhand.agents.plain_http import JsonResponse, PlainHandler
from evenhand.bandits.errors import Failure, InvalidInput, unknown
from evenhand.dashboards.metrics import GatewayMetrics
from evenhand.streams.client.errors import SharedId, UnknownId
from evenhand.streams.events import MAX_EVENT_BYTES, encode
from evenhand.streams.settings import Settings

MAX_IN_FLIGHT = 2048

_BODY_SECONDS = 10
_STATUSES = {UnknownId: 404, SharedId: 409}

Handler = Callable[[web.Request, bytes], Awaitable[JsonResponse]]
ErrorBody = Callable[[int, str, str | None], Any]  # status, message and field, as an error's body
_Body = TypeVar("_Body")
_Request = TypeVar("_Request")
_Struct = TypeVar("_Struct", bound=msgspec.Struct)


class _HttpError(Exception):
    def __init__(self, status: int, message: str, field: str | None = None) -> None:
        self.status, self.message, self.field = status, message, field


def reply(status: int, body: Any) -> JsonResponse:
    return JsonResponse(status, encode(body) + b"\n")  # a whole line, for curl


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
        self.plain_routes: dict[str, PlainHandler] = {}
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

        async def work(request: web.Request) -> JsonResponse:
            return await handler(request, await _read_body(request))

        async def guarded(request: web.Request) -> web.Response:
            response = await self._respond(name, error_body, work, request.headers, request)
            return response.for_aiohttp()

        return web.route(method, path, guarded)

    def plain_route(
        self, path: str, name: str, handler: Callable[[bytes], Awaitable[JsonResponse]]
    ) -> web.RouteDef:
        """Define a POST route that needs only its body, so that most requests can skip aiohttp."""
        self.plain_routes[path] = partial(self._respond, name, _error_body, handler)
        return self.route("POST", path, name, lambda _, body: handler(body))

    async def _respond(
        self,
        name: str,
        error_body: ErrorBody,
        work: Callable[[_Request], Awaitable[JsonResponse]],
        headers: Mapping[str, str],
        request: _Request,
    ) -> JsonResponse:
        began = time.monotonic()
        self.in_flight += 1
        try:
            self._admit(headers)
            response = await work(request)
        except (_HttpError, InvalidInput, RecursionError, Failure) as error:
            status, message, field = _describe(error)
            response = reply(status, error_body(status, message, field))
        finally:
            self.in_flight -= 1
        self.metrics.answered(name, response.status, time.monotonic() - began)
        return response

    def _admit(self, headers: Mapping[str, str]) -> None:
        if self._key and not has_key(headers, self._key):
            raise _HttpError(
                401, f"send the API key as `Authorization: Bearer KEY` or {KEY_HEADER}"
            )
        if self.in_flight > MAX_IN_FLIGHT:
            raise _HttpError(503, f"the gateway already has {MAX_IN_FLIGHT:,} requests in hand")


def _describe(error: Exception) -> tuple[int, str, str | None]:
    """Return an error's status, message and field."""
    if isinstance(error, _HttpError):
        return error.status, error.message, error.field
    if isinstance(error, InvalidInput):
        status = 413 if error.field == "size" else _STATUSES.get(type(error), 400)
        return status, str(error), error.field
    if isinstance(error, RecursionError):  # a body that just decodes may not encode again
        return 400, "the body is nested too deep", "json"
    return 503, str(error), None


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
