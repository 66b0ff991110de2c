"""The routes under /v1/arms."""

import time
from typing import Any

import msgspec
from aiohttp import web

from evenhand.agents.gateway.middleware import Middleware, decode_strictly, reply
from evenhand.agents.gateway.service import Gateway
from evenhand.agents.plain_http import JsonResponse
from evenhand.bandits.catalogue.candidates import rows_of
from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.inputs.attributes import Value
from evenhand.bandits.inputs.ids import as_id
from evenhand.streams.client.errors import Unconfirmed, UnknownId
from evenhand.streams.events import ArmEvent

_ARM = r"/v1/arms/{id:[\s\S]+}"


class ArmRequest(msgspec.Struct):
    """One arm to offer. What is left out stays as it is."""

    features: dict[str, Any] | None = None
    published: float | str | None = None
    expires: float | str | None = None


class ArmsRequest(msgspec.Struct):
    """Many arms to add, retire or delete."""

    arms: list[Any] | dict[str, Any]
    type: ArmEvent = "add_arms"
    published: float | str | None = None
    expires: float | str | None = None


class Confirmation(msgspec.Struct, omit_defaults=True):
    """Whether the change has taken effect. If not, it is kept for the next worker."""

    confirmed: bool
    message: str = ""


class ArmResponse(msgspec.Struct):
    """An arm as the catalogue holds it. Its features are as `where` sees them."""

    id: str
    offered: bool
    retired: bool
    published: float | None
    expires: float | None
    features: dict[str, Any]


def arm_routes(gateway: Gateway, middleware: Middleware) -> list[web.RouteDef]:
    async def get(request: web.Request, _: bytes) -> JsonResponse:
        arm = _arm_id(request)
        return reply(200, _describe_arm(await gateway.catalogue(), arm))

    async def put(request: web.Request, body: bytes) -> JsonResponse:
        asked = decode_strictly(body or b"{}", ArmRequest)
        arms = {_arm_id(request): asked.features}
        return await change("add_arms", arms, asked.published, asked.expires)

    async def delete(request: web.Request, _: bytes) -> JsonResponse:
        return await change("delete_arms", [_arm_id(request)])

    async def post(_: web.Request, body: bytes) -> JsonResponse:
        asked = decode_strictly(body, ArmsRequest)
        return await change(asked.type, asked.arms, asked.published, asked.expires)

    async def change(kind: ArmEvent, arms: Any, *lifetime: Any) -> JsonResponse:
        try:
            await gateway.change_arms(kind, arms, *lifetime)
        except Unconfirmed as error:
            return reply(202, Confirmation(False, str(error)))
        return reply(200, Confirmation(True))

    return [
        middleware.route("GET", _ARM, "get-arm", get),
        middleware.route("PUT", _ARM, "put-arm", put),
        middleware.route("DELETE", _ARM, "delete-arm", delete),
        middleware.route("POST", "/v1/arms", "arms", post),
    ]


def _describe_arm(catalogue: Catalogue, arm: str) -> ArmResponse:
    arms = catalogue.arms
    if arm not in arms.row_of:
        raise UnknownId(f"the catalogue has no arm {arm!r}", "id")
    [is_offered] = arms.is_offered(rows_of(catalogue, [arm]), time.time()).tolist()
    features = {
        name: _plain(values[0]) if len(values) == 1 else [*map(_plain, values)]
        for name, values in catalogue.attribute_index.attributes(arm).items()
    }
    return ArmResponse(arm, is_offered, arm in arms.retired, *arms.lifetime(arm), features)


def _plain(value: Value) -> Value:
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return int(value) if is_whole else value


def _arm_id(request: web.Request) -> str:
    return as_id(request.match_info["id"], "id")
