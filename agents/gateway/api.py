"""Our own routes, under /v1. They take the events as they go on the topics."""

from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import web

from evenhand.agents.gateway.middleware import Middleware, reply
from evenhand.agents.gateway.openapi import describe
from evenhand.agents.gateway.service import Gateway
from evenhand.bandits.errors import InvalidInput
from evenhand.streams.events import ARM_EVENTS, decode_context, decode_feedback
from evenhand.streams.unknown_fields import warning_for


def api_routes(gateway: Gateway, middleware: Middleware) -> list[web.RouteDef]:
    async def decide(_: web.Request, body: bytes) -> web.Response:
        with _unknown_fields("contexts") as unknown:
            choice = await gateway.decide(decode_context(body, unknown), body, unknown)
        choice.warnings = _warnings("contexts", unknown)
        middleware.metrics.fallbacks += choice.fallback
        return reply(200, choice)

    async def reward(_: web.Request, body: bytes) -> web.Response:
        with _unknown_fields("rewards") as unknown:
            feedback = decode_feedback(body, unknown)
            if feedback.type == "logged":
                raise InvalidInput("a log goes in through `evenhand warm-start`", "type")
            if feedback.type == "interaction":
                raise InvalidInput("send an interaction to /v1/interactions", "type")
            if feedback.type in ARM_EVENTS:
                raise InvalidInput(f"send {feedback.type} to /v1/arms", "type")
            await gateway.send_feedback(feedback, unknown=unknown)
        warnings = {"warnings": _warnings("rewards", unknown)} if unknown else {}
        return reply(202, {"id": feedback.id, "user": feedback.user, **warnings})

    async def openapi(_: web.Request) -> web.Response:
        return reply(200, description)

    description = describe()
    return [
        middleware.route("POST", "/v1/decide", "decide", decide),
        middleware.route("POST", "/v1/reward", "reward", reward),
        web.get("/openapi.json", openapi),
    ]


@contextmanager
def _unknown_fields(topic: str) -> Iterator[list[str]]:
    """Yield a list for an event's unknown fields. A refusal names them, as one may be its cause."""
    unknown: list[str] = []
    try:
        yield unknown
    except InvalidInput as error:
        error.args = (" ".join([str(error), *(f"({w})" for w in _warnings(topic, unknown))]),)
        raise


def _warnings(topic: str, unknown: list[str]) -> list[str]:
    return [warning_for(topic, name) for name in unknown]
