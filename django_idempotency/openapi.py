"""drf-spectacular: guarded operations describe their key, replays and refusals."""

from copy import deepcopy
from typing import Any

from drf_spectacular import openapi
from drf_spectacular.plumbing import ComponentRegistry, ResolvedComponent

from django_idempotency.exceptions import (
    KeyInFlight,
    KeyInvalid,
    KeyMissing,
    KeyReused,
    Refusal,
    ResponseNotKept,
)
from django_idempotency.http.errors import PROBLEM_TYPE
from django_idempotency.http.responses import EXPIRES_HEADER, REPLAYED_HEADER
from django_idempotency.identity import MAX_KEY_LENGTH
from django_idempotency.options import FOREVER, Options
from django_idempotency.routes import Endpoint, describe_retention

__all__ = ["AutoSchema", "IdempotencySchemaMixin"]

Schema = dict[str, Any]

KEY = {"type": "string", "minLength": 1, "maxLength": MAX_KEY_LENGTH}
REPLAY_HEADERS = {
    REPLAYED_HEADER: {
        "description": "Sent when this answers a retry, and nothing ran.",
        "schema": {"type": "string", "enum": ["true"]},
    },
    EXPIRES_HEADER: {
        "description": "When the key expires and counts as new again, as an HTTP date.",
        "schema": {"type": "string"},
    },
}
RETRY_AFTER = {"description": "Seconds to wait before the retry.", "schema": {"type": "integer"}}
PROBLEM = {
    "type": "object",
    "description": "A refusal, as RFC 9457 problem details.",
    "properties": {
        "type": {"type": "string"},
        "title": {"type": "string"},
        "status": {"type": "integer"},
        "code": {"type": "string", "description": "Which refusal this is."},
        "detail": {"type": "string", "description": "What to do about it."},
        "original_status": {"type": "integer", "description": "Of a response that was not kept."},
    },
    "required": ["type", "title", "status", "code", "detail"],
}


class IdempotencySchemaMixin:
    """For a project that has a schema class of its own. It goes before that class."""

    view: Any

    def get_operation(
        self, path: str, path_regex: str, path_prefix: str, method: str, registry: ComponentRegistry
    ) -> Schema | None:
        operation: Schema | None = super().get_operation(  # type: ignore[misc]
            path, path_regex, path_prefix, method, registry
        )
        endpoint = Endpoint.of_view(self.view, method.upper())
        if operation and (guard := endpoint.guard) and (options := endpoint.options):
            is_event = guard.kind == "event"
            _add_key(operation, options, is_event)
            _add_replays(operation["responses"], options, is_event)
            _add_refusals(operation["responses"], options, is_event, registry)
        return operation


class AutoSchema(IdempotencySchemaMixin, openapi.AutoSchema):
    """drf-spectacular's ``AutoSchema``, for ``DEFAULT_SCHEMA_CLASS``."""


def _add_key(operation: Schema, options: Options, is_event: bool) -> None:
    header, field = options.header, options.body_field
    places = [header and f"the `{header}` header", field and f"the body's `{field}` field"]
    place = " or ".join(filter(None, places)) or "the delivery"
    kept = describe_retention(options.retention)
    kept = kept if options.retention == FOREVER else f"for {kept}"
    if is_event:
        text = f"Each event is handled once, by its id in {place}. Ids are kept {kept}."
    else:
        text = (
            f"{'Requires' if options.required else 'Accepts'} an idempotency key in {place}. "
            f"A retry with the same key gets the first response. Keys are kept {kept}."
        )
    _append(operation, text)
    declared = [p.get("name", "").lower() for p in operation.get("parameters", ()) if _is_header(p)]
    if header and header.lower() not in declared:
        parameter = {
            "in": "header",
            "name": header,
            "schema": dict(KEY),
            "description": f"New for each operation, and the same for its retries. Kept {kept}.",
            "required": options.required and not field,
        }
        operation.setdefault("parameters", []).append(parameter)
    if field and not header and not is_event:  # A generated client has no other way to send it.
        required = {"required": [field]} if options.required else {}
        for media in operation.get("requestBody", {}).get("content", {}).values():
            key = {"type": "object", "properties": {field: dict(KEY)}, **deepcopy(required)}
            media["schema"] = {"allOf": [media.get("schema", {}), key]}


def _add_replays(responses: Schema, options: Options, is_event: bool) -> None:
    successes = [response for status, response in responses.items() if status.startswith("2")]
    if is_event:
        responses.setdefault("200", {"description": "The event was already handled."})
    elif options.replay_status and successes:
        replay = deepcopy(successes[0]) | {"description": "A retry: the first response, again."}
        responses.setdefault(str(options.replay_status), replay)
    for status, response in responses.items():
        if status.isdigit() and int(status) not in options.rollback_statuses:
            response["headers"] = deepcopy(REPLAY_HEADERS) | response.get("headers", {})


def _add_refusals(
    responses: Schema, options: Options, is_event: bool, registry: ComponentRegistry
) -> None:
    refusals: list[type[Refusal]] = [KeyMissing] if options.required else []
    refusals += [KeyInvalid, KeyInFlight] + ([] if is_event else [ResponseNotKept, KeyReused])
    for refusal in refusals:
        status = options.reuse_status if refusal is KeyReused else refusal.status
        response = responses.setdefault(str(status), {})
        _append(response, f"`{refusal.code}`: {refusal.detail}")
        if refusal is KeyInFlight:
            response.setdefault("headers", {}).setdefault("Retry-After", deepcopy(RETRY_AFTER))
        if options.error_response is None:  # Otherwise only the project knows the body.
            content = response.setdefault("content", {})
            content.setdefault(PROBLEM_TYPE, {"schema": _problem(registry)})
    if options.authorize_replay:
        _append(responses.setdefault("403", {}), "You may not see the result of this operation.")


def _problem(registry: ComponentRegistry) -> Schema:
    name = "IdempotencyProblem"
    component = ResolvedComponent(  # type: ignore[no-untyped-call]
        name, ResolvedComponent.SCHEMA, deepcopy(PROBLEM), name
    )
    registry.register_on_missing(component)
    return component.ref


def _is_header(parameter: Schema) -> bool:
    return parameter.get("in") == "header"


def _append(described: Schema, text: str) -> None:
    described["description"] = f"{described.get('description', '')}\n\n{text}".lstrip()
