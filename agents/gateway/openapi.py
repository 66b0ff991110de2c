"""The OpenAPI description, built from the types that the routes decode and encode."""

from importlib.metadata import version
from typing import Any

import msgspec

from evenhand.agents.gateway.keys import KEY_HEADER
from evenhand.agents.gateway.personalizer import ROOT, RankRequest, RankResponse, RewardRequest
from evenhand.agents.gateway.service import Choice
from evenhand.bandits.inputs.ids import MAX_ID_LENGTH
from evenhand.streams.events import Context, Feedback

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
_TEXT, _TEXT_OR_NULL = {"type": "string"}, {"type": ["string", "null"]}
_EXAMPLES = {
    "Context": {"id": "e1", "user": "u7", "features": {"age": 31}, "eligible": ["gig", "museum"]},
    "Feedback": {"id": "e1", "reward": 1},
    "RankRequest": {
        "contextFeatures": [{"time": "evening"}],
        "actions": [{"id": "gig", "features": [{"price": 20}]}, {"id": "museum", "features": []}],
    },
    "RewardRequest": {"value": 1},
}


def describe() -> _Json:
    name = {"type": "string", "minLength": 1, "maxLength": MAX_ID_LENGTH}
    event = {"parameters": [{"name": "eventId", "in": "path", "required": True, "schema": name}]}
    paths = {
        "/v1/decide": _post("decide", "Choose arms", "Context", 200, "Choice"),
        "/v1/reward": _post(
            "reward", "Reward, activate or cancel", "Feedback", 202, "Receipt", _UNKNOWN | _SHARED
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


def _post(
    id: str,
    summary: str,
    body: str | None,
    status: int,
    answer: str | None,
    errors: dict[int, str] | None = None,
) -> _Json:
    responses = {str(status): {"description": "It is in Kafka.", **_content(answer)}}
    for code, meaning in sorted((_ERRORS | (errors or {})).items()):
        responses[str(code)] = {"description": meaning, **_content("Error")}
    takes = {"requestBody": {"required": True, **_content(body)}} if body else {}
    return {"post": {"operationId": id, "summary": summary, **takes, "responses": responses}}


def _content(schema: str | None) -> _Json:
    media: _Json = {"schema": {"$ref": f"#/components/schemas/{schema}"}}
    if schema in _EXAMPLES:
        media["example"] = _EXAMPLES[schema]
    return {"content": {"application/json": media}} if schema else {}


def _object(required: _Json, **optional: Any) -> _Json:
    return {"type": "object", "properties": required | optional, "required": list(required)}


def _without(kind: type[msgspec.Struct], name: str) -> type:
    fields = [
        (field.name, field.type, field.default)
        for field in msgspec.structs.fields(kind)
        if field.name != name
    ]
    return msgspec.defstruct(kind.__name__, fields, namespace={"__doc__": kind.__doc__})


def _schemas() -> _Json:
    ours = [_without(Context, "meta"), _without(Choice, "meta"), _without(Feedback, "logged")]
    types = [*ours, RankRequest, RankResponse, RewardRequest]
    _, schemas = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    context, feedback = schemas["Context"]["properties"], schemas["Feedback"]["properties"]
    # The types leave these to the workers, or allow what only a warm start may send.
    arm = [*context["id"]["anyOf"], _object({"id": context["id"]}, features=context["features"])]
    context["eligible"] = {"type": ["array", "null"], "items": {"anyOf": arm}, "minItems": 1}
    context["slots"]["minimum"] = 1
    context["meta"] = schemas["Choice"]["properties"]["meta"] = {"description": "Echoed as it is."}
    feedback["type"]["enum"].remove("logged")
    problem = _object({"message": _TEXT}, field=_TEXT_OR_NULL, code=_TEXT, target=_TEXT)
    return schemas | {
        "Receipt": _object({"id": _TEXT_OR_NULL, "user": _TEXT_OR_NULL}),
        "Error": _object({"error": problem}),
    }
