"""``idempotent``: the entrance for function views and handlers."""

from collections.abc import Callable
from typing import Any, TypeVar, Unpack, overload

from django_idempotency.http.guard import PLAIN_GUARD, Guard
from django_idempotency.http.transactions import watch_drf_checks
from django_idempotency.http.wrapping import decorator_for
from django_idempotency.options import ViewOptions, clean

__all__ = ["ViewOptions", "idempotent"]

V = TypeVar("V", bound=Callable[..., Any])


@overload
def idempotent(view: V, /, **options: Unpack[ViewOptions]) -> V: ...
@overload
def idempotent(**options: Unpack[ViewOptions]) -> Callable[[V], V]: ...
def idempotent(view: Any = None, /, **options: Unpack[ViewOptions]) -> Any:
    """Run the view once for each idempotency key, and give retries the first response.

    It goes on a function view or a handler, sync or async, under any authentication.
    """
    watch_drf_checks()
    decorator = decorator_for(Guard(clean(options, "@idempotent")) if options else PLAIN_GUARD)
    return decorator if view is None else decorator(view)
