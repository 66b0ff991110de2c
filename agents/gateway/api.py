"""Our own routes, under /v1. They take the events as they go on the topics."""

from aiohttp import web

from evenhand.agents.gateway.middleware import Middleware, reply
from evenhand.agents.gateway.openapi import describe
from evenhand.agents.gateway.service import Gateway
from evenhand.bandits.errors import InvalidInput
from evenhand.streams.events import decode_feedback


def api_routes(gateway: Gateway, middleware: Middleware) -> list[web.RouteDef]:
    async def decide(_: web.Request, body: bytes) -> web.Response:
        choice = await gateway.decide(body)
        middleware.metrics.fallbacks += choice.fallback
        return reply(200, choice)

    async def reward(_: web.Request, body: bytes) -> web.Response:
        feedback = decode_feedback(body)
        if feedback.type == "logged":
            raise InvalidInput("a log goes in through `evenhand warm-start`", "type")
        await gateway.send_feedback(feedback)
        return reply(202, {"id": feedback.id, "user": feedback.user})

    async def openapi(_: web.Request) -> web.Response:
        return reply(200, description)

    description = describe()
    return [
        middleware.post("/v1/decide", "decide", decide, _error),
        middleware.post("/v1/reward", "reward", reward, _error),
        web.get("/openapi.json", openapi),
    ]


def _error(_: int, message: str, field: str | None) -> object:
    return {"error": {"message": message, "field": field}}
