"""The route /v1/interactions."""

from typing import Literal

import msgspec
from aiohttp import web

from evenhand.agents.gateway.middleware import Middleware, decode_body, decode_strictly, reply
from evenhand.agents.gateway.service import Gateway
from evenhand.agents.plain_http import JsonResponse
from evenhand.bandits.inputs.ids import as_id
from evenhand.streams.events import Id


class InteractionRequest(msgspec.Struct, forbid_unknown_fields=True):
    """What a user did with no recommendation, such as an order."""

    user: Id
    arm: Id
    type: Literal["interaction"] = "interaction"


class InteractionsRequest(msgspec.Struct, forbid_unknown_fields=True):
    """Many interactions. Those with an arm that the catalogue does not take are skipped."""

    interactions: list[InteractionRequest]


class InteractionsResponse(msgspec.Struct):
    """How many interactions are in Kafka, and the arms of those that were skipped."""

    accepted: int
    skipped_arms: list[str]


def interaction_routes(gateway: Gateway, middleware: Middleware) -> list[web.RouteDef]:
    async def post(_: web.Request, body: bytes) -> JsonResponse:
        if is_many := "interactions" in decode_body(body, dict[str, msgspec.Raw]):
            given = decode_strictly(body, InteractionsRequest).interactions
        else:
            given = [decode_strictly(body, InteractionRequest)]
        pairs = [(as_id(each.user, "user"), as_id(each.arm, "arm")) for each in given]
        skipped = await gateway.observe(pairs, skip_unknown=is_many)
        accepted = sum(arm not in skipped for _, arm in pairs)
        return reply(202, InteractionsResponse(accepted, sorted(skipped)))

    return [middleware.route("POST", "/v1/interactions", "interactions", post)]
