"""``idempotent``: the entrance for function views and handlers."""

from collections.abc import Callable, Collection
from datetime import timedelta
from functools import partial
from typing import Any, TypedDict, TypeVar, Unpack, overload

from django.http import HttpResponseBase

from django_idempotency.http.guard import Guard
from django_idempotency.http.placement import decorate
from django_idempotency.options import clean

V = TypeVar("V", bound=Callable[..., Any])


class ViewOptions(TypedDict, total=False):
    header: str | None
    body_field: str | None
    required: bool
    methods: Collection[str]
    scope: str | Callable[[Any], object] | None
    authorize_replay: str | Callable[[Any], object] | None
    retention: timedelta | float
    wait: timedelta | float
    database: str | Callable[[Any], str] | None
    ignore_fields: Collection[str]
    rollback_statuses: Collection[int]
    reuse_status: int
    replay_status: int | None
    error_response: str | Callable[[Any, Any], HttpResponseBase] | None
    max_response_bytes: int
    resumable: bool


@overload
def idempotent(view: V, /, **options: Unpack[ViewOptions]) -> V: ...
@overload
def idempotent(**options: Unpack[ViewOptions]) -> Callable[[V], V]: ...
def idempotent(view: Any = None, /, **options: Unpack[ViewOptions]) -> Any:
    """Run the view once for each idempotency key, and give retries the first response.

    It goes on a function view or a handler, sync or async, under any authentication.
    """
    decorator = partial(decorate, Guard(clean(options, "@idempotent")))
    return decorator if view is None else decorator(view)
