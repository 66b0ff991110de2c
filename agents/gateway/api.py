"""Our own routes, under /v1. They take the events as they go on the topics."""

from aiohttp import web

from evenhand.agents.gateway.middleware import Middleware, reply
from evenhand.agents.gateway.openapi import describe
from evenhand.agents.gateway.service import Gateway
from evenhand.agents.plain_http import JsonResponse
from evenhand.bandits.errors import InvalidInput
from evenhand.streams.events import ARM_EVENTS, decode_context, decode_feedback
from evenhand.streams.unknown_fields import warning_for


def api_routes(gateway: Gateway, middleware: Middleware) -> list[web.RouteDef]:
    async def decide(body: bytes) -> JsonResponse:
        unknown: list[str] = []
        try:
            choice = await gateway.decide(decode_context(body, unknown), body, unknown)
        except InvalidInput as error:
            raise _with_warnings(error, "contexts", unknown) from None
        choice.warnings = _warnings("contexts", unknown)
        middleware.metrics.fallbacks += choice.fallback
        return reply(200, choice)

    async def reward(body: bytes) -> JsonResponse:
        unknown: list[str] = []
        try:
            feedback = decode_feedback(body, unknown)
            if feedback.type == "logged":
                raise InvalidInput("a log goes in through `evenhand warm-start`", "type")
            if feedback.type == "interaction":
                raise InvalidInput("send an interaction to /v1/interactions", "type")
            if feedback.type in ARM_EVENTS:
                raise InvalidInput(f"send {feedback.type} to /v1/arms", "type")
            await gateway.send_feedback(feedback, unknown=unknown)
        except InvalidInput as error:
            raise _with_warnings(error, "rewards", unknown) from None
        warnings = {"warnings": _warnings("rewards", unknown)} if unknown else {}
        return reply(202, {"id": feedback.id, "user": feedback.user, **warnings})

    async def openapi(_: web.Request) -> web.Response:
        return reply(200, description).for_aiohttp()

    description = describe()
    return [
        middleware.plain_route("/v1/decide", "decide", decide),
        middleware.plain_route("/v1/reward", "reward", reward),
        web.get("/openapi.json", openapi),
    ]


def _with_warnings(error: InvalidInput, topic: str, unknown: list[str]) -> InvalidInput:
    """A refusal names an event's unknown fields, as one may be its cause."""
    error.args = (" ".join([str(error), *(f"({w})" for w in _warnings(topic, unknown))]),)
    return error


def _warnings(topic: str, unknown: list[str]) -> list[str]:
    return [warning_for(topic, name) for name in unknown]
