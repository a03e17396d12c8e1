"""``idempotent``: the entrance for function views and handlers."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, Unpack, overload

from django_idempotency.http.guard import Guard
from django_idempotency.http.wrapping import decorate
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
    decorator = partial(decorate, Guard(clean(options, "@idempotent")))
    return decorator if view is None else decorator(view)
