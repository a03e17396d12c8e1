"""django-ninja. This imports nothing of it, so ``@idempotent`` works with or without it.

The guard goes around an operation's function, which ninja calls after its own authentication.
"""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, cast

from asgiref.sync import iscoroutinefunction, markcoroutinefunction
from django.http import HttpRequest, HttpResponseBase
from django.utils.functional import SimpleLazyObject

from django_idempotency import compat
from django_idempotency.http import handlers, schema
from django_idempotency.http.exchange import Exchange
from django_idempotency.http.guard import Guard

# On a request while ninja serves it: the operation, as it is mounted in its API.
OPERATION = "_idempotency_ninja_operation"


class NinjaExchange(Exchange):
    def __init__(self, request: HttpRequest, arguments: dict[str, Any]) -> None:
        super().__init__(request)
        self.operation, self.arguments = vars(request)[OPERATION], arguments
        self.raw = compat.ninja.django_request(request)

    def caller(self) -> Any:
        auth = getattr(self.request, "auth", None)
        is_nobody = auth is None or not getattr(auth, "is_authenticated", True)
        return super().caller() if is_nobody else auth

    def respond(self, returned: object) -> HttpResponseBase:
        # A view sets headers on the response that it asks for as an argument.
        response = self.arguments.get(self.operation.signature.response_arg)
        return compat.ninja.to_response(self.operation, self.request, returned, response)

    def handle(self, error: Exception) -> HttpResponseBase:
        try:
            api = self.operation.api
            return cast(
                HttpResponseBase, handlers.ask(self.raw, api, "on_exception", self.raw, error)
            )
        except Exception as passed_on:
            return super().handle(passed_on)


def prepare(guard: Guard, operation: Any, is_exempt: Callable[[], bool] = lambda: False) -> None:
    """Called once for an operation that has this guard."""
    compat.ninja.decorate_run(operation, partial(_noting_operation, operation))
    if guard.options(None).methods.intersection(operation.methods):
        # ninja merges openapi_extra into its own description of the operation. It is lazy, as
        # protect() can tell what is exempt only once the whole URLconf is loaded.
        given = operation.openapi_extra or {}
        operation.openapi_extra = SimpleLazyObject(
            lambda: given if is_exempt() else _described(guard, operation, given)
        )


def _described(guard: Guard, operation: Any, given: schema.Schema) -> schema.Schema:
    extra = {"description": operation.description or "", **given}
    responses: schema.Schema = {
        status: {} for status in operation.response_models if status is not ...
    }
    responses |= extra.get("responses", {})
    extra["responses"] = {str(status): each for status, each in responses.items()}
    own = compat.ninja.header_names(operation)
    extra = schema.describe(extra, guard.options(None), guard.kind == "event", schema.PROBLEM, own)
    extra["responses"] = {int(s) if s.isdigit() else s: r for s, r in extra["responses"].items()}
    return extra


def _noting_operation(original: Any, run: Any) -> Callable[..., Any]:
    # ninja copies a router's operations for each API that has it, and decorates each copy anew.
    operation = compat.ninja.operation_under(run) or original

    @wraps(run)
    def wrapper(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        vars(request)[OPERATION] = operation
        return run(request, *args, **kwargs)

    return markcoroutinefunction(wrapper) if iscoroutinefunction(run) else wrapper
