"""The OpenAPI description, built from the types that the routes decode and encode."""

from importlib.metadata import version
from typing import Any

import msgspec

from evenhand.agents.gateway.arms import ArmRequest, ArmResponse, ArmsRequest, Confirmation
from evenhand.agents.gateway.interactions import InteractionsRequest, InteractionsResponse
from evenhand.agents.gateway.keys import KEY_HEADER
from evenhand.agents.gateway.personalizer import ROOT, RankRequest, RankResponse, RewardRequest
from evenhand.agents.gateway.service import Choice
from evenhand.bandits.inputs.ids import MAX_ID_LENGTH
from evenhand.bandits.inputs.rules import MAX_SLOTS
from evenhand.streams.events import ARM_EVENTS, Context, Feedback

_Json = dict[str, Any]

_ERRORS = {
    400: "The request cannot be used. The message says why.",
    401: "The API key is missing or wrong.",
    408: "The body came too slowly.",
    413: "The event is larger than 256 KiB.",
    503: "Kafka did not answer, or the gateway is full. The same request may be sent again.",
}
_SHARED = {409: "Several users have this id."}
_UNKNOWN = {404: "No user was given, and no recent decision has this id."}
_NO_ARM = {404: "The catalogue has no such arm."}
_IN_KAFKA = "It is in Kafka."
_CHANGED = {
    200: "A worker has made the change.",
    202: "No worker confirmed in time. The request is kept in Kafka.",
}
_TEXT, _TEXT_OR_NULL = {"type": "string"}, {"type": ["string", "null"]}
_TIME = {
    "type": ["number", "string", "null"],
    "description": "Unix seconds, or ISO 8601 with a zone.",
}
_EXAMPLES = {
    "Context": {"id": "e1", "user": "u7", "features": {"age": 31}, "eligible": ["gig", "museum"]},
    "Feedback": {"id": "e1", "reward": 1},
    "ArmRequest": {"features": {"shelf": "shoes", "price": 80}, "expires": "2100-01-01T00:00:00Z"},
    "ArmsRequest": {"arms": [{"id": "boots", "features": {"shelf": "shoes"}}, "clogs"]},
    "Interactions": {"user": "u7", "arm": "boots"},
    "RankRequest": {
        "contextFeatures": [{"time": "evening"}],
        "actions": [{"id": "gig", "features": [{"price": 20}]}, {"id": "museum", "features": []}],
    },
    "RewardRequest": {"value": 1},
}


def describe() -> _Json:
    event, arm = _path_parameter("eventId"), _path_parameter("id")
    paths = {
        "/v1/decide": _post("decide", "Choose arms", "Context", 200, "Choice"),
        "/v1/reward": _post(
            "reward", "Reward, activate or cancel", "Feedback", 202, "Receipt", _UNKNOWN | _SHARED
        ),
        "/v1/arms": {
            "post": _operation(
                "changeArms", "Add, retire or delete arms", "ArmsRequest", _CHANGED, "Confirmation"
            )
        },
        "/v1/arms/{id}": arm
        | {
            "get": _operation(
                "getArm", "Describe an arm", None, {200: "The arm."}, "ArmResponse", _NO_ARM
            ),
            "put": _operation("putArm", "Offer an arm", "ArmRequest", _CHANGED, "Confirmation"),
            "delete": _operation("deleteArm", "Delete an arm", None, _CHANGED, "Confirmation"),
        },
        "/v1/interactions": _post(
            "observe",
            "Report what users did unprompted",
            "Interactions",
            202,
            "InteractionsResponse",
        ),
        f"{ROOT}/rank": _post("rank", "Personalizer: rank", "RankRequest", 201, "RankResponse"),
        f"{ROOT}/events/{{eventId}}/reward": event
        | _post("rewardEvent", "Personalizer: reward", "RewardRequest", 204, None, _SHARED),
        f"{ROOT}/events/{{eventId}}/activate": event
        | _post("activateEvent", "Personalizer: activate", None, 204, None, _SHARED),
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "evenhand gateway", "version": version("evenhand")},
        "paths": paths,
        "security": [{"bearer": []}, {"subscriptionKey": []}],
        "components": {
            "schemas": _schemas(),
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer"},
                "subscriptionKey": {"type": "apiKey", "in": "header", "name": KEY_HEADER},
            },
        },
    }


def _path_parameter(name: str) -> _Json:
    id = {"type": "string", "minLength": 1, "maxLength": MAX_ID_LENGTH}
    return {"parameters": [{"name": name, "in": "path", "required": True, "schema": id}]}


def _post(
    id: str,
    summary: str,
    body: str | None,
    status: int,
    answer: str | None,
    errors: dict[int, str] | None = None,
) -> _Json:
    return {"post": _operation(id, summary, body, {status: _IN_KAFKA}, answer, errors)}


def _operation(
    id: str,
    summary: str,
    body: str | None,
    statuses: dict[int, str],
    answer: str | None,
    errors: dict[int, str] | None = None,
) -> _Json:
    responses = {str(n): {"description": text, **_content(answer)} for n, text in statuses.items()}
    for code, meaning in sorted((_ERRORS | (errors or {})).items()):
        responses[str(code)] = {"description": meaning, **_content("Error")}
    takes = {"requestBody": {"required": True, **_content(body)}} if body else {}
    return {"operationId": id, "summary": summary, **takes, "responses": responses}


def _content(schema: str | None) -> _Json:
    media: _Json = {"schema": _reference(schema)}
    if schema in _EXAMPLES:
        media["example"] = _EXAMPLES[schema]
    return {"content": {"application/json": media}} if schema else {}


def _reference(schema: str | None) -> _Json:
    return {"$ref": f"#/components/schemas/{schema}"}


def _object(required: _Json, **optional: Any) -> _Json:
    return {"type": "object", "properties": required | optional, "required": list(required)}


def _without(kind: type[msgspec.Struct], *names: str) -> type:
    fields = [
        (field.name, field.type, [] if field.default_factory is list else field.default)
        for field in msgspec.structs.fields(kind)
        if field.name not in names
    ]
    return msgspec.defstruct(kind.__name__, fields, namespace={"__doc__": kind.__doc__})


def _rule_schemas() -> _Json:
    value, number = {"type": ["string", "number", "boolean"]}, {"type": "number"}
    matches = [value, {"type": "array", "items": value}, _object({}, min=number, max=number)]
    condition = {"anyOf": [*matches, _object({"not": {"anyOf": matches}})]}
    count = {"type": ["integer", "null"]}
    return {
        "where": {"type": ["object", "null"], "additionalProperties": condition},
        "max_shows": count | {"minimum": 1},
        "min_slots": count | {"minimum": 0, "maximum": MAX_SLOTS},
        "time": _TIME,
    }


def _schemas() -> _Json:
    event = _without(Feedback, "logged", "arms", "published", "expires")
    ours = [_without(Context, "meta"), _without(Choice, "meta"), event]
    arms = [ArmRequest, ArmsRequest, ArmResponse, Confirmation]
    interactions = [InteractionsRequest, InteractionsResponse]
    types = [*ours, *arms, *interactions, RankRequest, RankResponse, RewardRequest]
    _, schemas = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    context, feedback = schemas["Context"]["properties"], schemas["Feedback"]["properties"]
    # The types leave these to the workers, or allow what another route or a warm start sends.
    id, features = context["id"], context["features"]
    arm = [*id["anyOf"], _object({"id": id}, features=features)]
    context["eligible"] = {"type": ["array", "null"], "items": {"anyOf": arm}, "minItems": 1}
    context["slots"]["minimum"] = 1
    context["meta"] = schemas["Choice"]["properties"]["meta"] = {"description": "Echoed as it is."}
    context |= _rule_schemas()
    feedback["event"] = feedback["arm"] = context["user"]
    elsewhere = {"logged", "interaction", *ARM_EVENTS}
    feedback["type"]["enum"] = sorted({*feedback["type"]["enum"]} - elsewhere)
    added = _object({"id": id}, features=features, published=_TIME, expires=_TIME)
    schemas["ArmsRequest"]["properties"]["arms"] = {
        "anyOf": [
            {"type": "array", "items": {"anyOf": [*id["anyOf"], added]}},
            {"type": "object", "additionalProperties": features},
        ]
    }
    for name in ("ArmRequest", "ArmsRequest"):
        schemas[name]["additionalProperties"] = False
        schemas[name]["properties"] |= {"published": _TIME, "expires": _TIME}
    problem = _object({"message": _TEXT}, field=_TEXT_OR_NULL, code=_TEXT, target=_TEXT)
    return schemas | {
        "Interactions": {
            "oneOf": [*map(_reference, ["InteractionRequest", "InteractionsRequest"])]
        },
        "Receipt": _object(
            {"id": _TEXT_OR_NULL, "user": _TEXT_OR_NULL}, warnings={"type": "array", "items": _TEXT}
        ),
        "Error": _object({"error": problem}),
    }
