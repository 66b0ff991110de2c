"""The rank, reward and activate routes of Azure Personalizer, as our own events."""

import uuid
from typing import Annotated, Any

import msgspec
from aiohttp import web
from msgspec import Meta

from evenhand.agents.gateway.middleware import Middleware, decode_body, reply
from evenhand.agents.gateway.service import Choice, Gateway
from evenhand.agents.plain_http import JsonResponse
from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.inputs.features import FeatureRules
from evenhand.bandits.inputs.ids import MAX_ID_LENGTH, as_id
from evenhand.bandits.inputs.large_numbers import with_logarithms
from evenhand.streams.events import Context, Feedback, decode_context, encode

ROOT = "/personalizer/v1.0"

_Name = Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH)]
# Later versions kept these three routes. The last names its version in the query, not the path.
_ROOTS = (ROOT, r"/personalizer/{version:v1\.1-preview\.\d}", "/personalizer")
_NO_RULES = FeatureRules()
_EVENT = r"/events/{id:[\s\S]+}"  # the default pattern refuses braces, as around a GUID
_CODES = {401: "Unauthorized", 413: "PayloadSizeExceeded", 503: "InternalServerError"}


class Action(msgspec.Struct):
    """An arm, with its own features."""

    id: _Name
    features: list[dict[str, Any]] | None = None


class RankRequest(msgspec.Struct, rename="camel"):
    """A request to choose one of the actions."""

    actions: Annotated[list[Action], Meta(min_length=1)]
    context_features: list[dict[str, Any]] | None = None
    excluded_actions: list[str] | None = None
    event_id: Annotated[str, Meta(max_length=MAX_ID_LENGTH)] | None = None
    defer_activation: bool | None = None


class RankedAction(msgspec.Struct):
    """Only the chosen action's probability is a propensity. The others share what is left."""

    id: str
    probability: float | None


class RankResponse(msgspec.Struct, rename="camel", omit_defaults=True):
    """The chosen action, then the others in the request's order, then those excluded."""

    ranking: list[RankedAction]
    event_id: str
    reward_action_id: str | None  # None if the rules left no action
    fallback: bool = False


class RewardRequest(msgspec.Struct):
    """What the chosen action earned, within `reward_range`."""

    value: float


def personalizer_routes(
    gateway: Gateway, middleware: Middleware, user_feature: str | None
) -> list[web.RouteDef]:
    async def rank(_: web.Request, body: bytes) -> JsonResponse:
        asked = decode_body(body, RankRequest)
        rules = gateway.service.cache.config.feature_rules or _NO_RULES
        event = encode(context_of(asked, user_feature, rules))
        choice = await gateway.decide(decode_context(event), event)
        middleware.metrics.fallbacks += choice.fallback
        return reply(201, ranking_of(asked, choice))

    async def reward(request: web.Request, body: bytes) -> JsonResponse:
        feedback = Feedback(_event_id(request), reward=decode_body(body, RewardRequest).value)
        if gateway.may_aggregate():  # Personalizer's rewards have no names, and every one counts
            feedback.event = uuid.uuid4().hex
        return await report(feedback)

    async def activate(request: web.Request, _: bytes) -> JsonResponse:
        return await report(Feedback(_event_id(request), type="activate"))

    async def report(feedback: Feedback) -> JsonResponse:
        # Personalizer's clients raise on anything but 204, and a late click is no fault of theirs.
        await gateway.send_feedback(feedback, orphans=True)
        return JsonResponse(204)

    handlers = {"/rank": rank, f"{_EVENT}/reward": reward, f"{_EVENT}/activate": activate}
    return [
        middleware.route("POST", root + path, f"personalizer-{handler.__name__}", handler, _error)
        for root in _ROOTS
        for path, handler in handlers.items()
    ]


def context_of(
    asked: RankRequest, user_feature: str | None, rules: FeatureRules = _NO_RULES
) -> Context:
    """Translate a request. The user's id is taken out of its features, or it would be a column."""
    features, excluded = asked.context_features or [], set(asked.excluded_actions or ())
    found = [_take(group, user_feature) for group in features] if user_feature else []
    user = next((as_id(id, str(user_feature)) for id in found if id not in (None, "")), None)
    eligible = [
        {"id": action.id, "features": with_logarithms({"action": action.features}, rules)}
        if action.features
        else action.id
        for action in asked.actions
        if action.id not in excluded
    ]
    if not eligible:
        raise InvalidInput("excludedActions leaves no action to choose", "excludedActions")
    id, deferred = asked.event_id or uuid.uuid4().hex, bool(asked.defer_activation)
    shared = with_logarithms({"context": features}, rules)
    return Context(id, user, shared, eligible, deferred=deferred)


def ranking_of(asked: RankRequest, choice: Choice) -> RankResponse:
    ids = dict.fromkeys(action.id for action in asked.actions)
    if not choice.arms:
        return RankResponse([RankedAction(id, 0.0) for id in ids], choice.id, None, choice.fallback)
    chosen, chance = choice.arms[0], 1.0 if choice.fallback else choice.propensities[0]
    excluded = set(asked.excluded_actions or ())
    others = [id for id in ids if id != chosen]
    passed_over = [id for id in others if id not in excluded]
    each = None if chance is None else max(0.0, 1 - chance) / max(1, len(passed_over))
    ranking = [
        RankedAction(chosen, chance),
        *(RankedAction(id, each) for id in passed_over),
        *(RankedAction(id, 0.0) for id in others if id in excluded),
    ]
    return RankResponse(ranking, choice.id, chosen, choice.fallback)


def _take(features: Any, path: str) -> Any:
    """Remove and return the value at a name, or at a dotted path through nested objects."""
    if not isinstance(features, dict):
        return None
    if path in features:
        return features.pop(path)
    head, _, rest = path.partition(".")
    return _take(features.get(head), rest) if rest else None


def _event_id(request: web.Request) -> str:
    # Bytes that are not UTF-8 come as surrogates, which JSON cannot hold.
    return as_id(request.match_info["id"].encode(errors="replace").decode(), "eventId")


def _error(status: int, message: str, field: str | None) -> object:
    error = {"code": _CODES.get(status, "BadRequest"), "message": message}
    return {"error": error | ({"target": field} if field else {})}
