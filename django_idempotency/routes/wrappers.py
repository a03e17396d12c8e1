"""Looking through the decorators on a view, without calling it.

Django's and DRF's decorators leave no mark on what they wrap, so this reads their closures.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from django.db import DEFAULT_DB_ALIAS, transaction


def layers(function: Any) -> Iterator[Any]:
    """The function, what it wraps, and what ``method_decorator`` applies; outermost first."""
    while function is not None:
        yield function
        yield from _captured(function, "_multi_decorate.").get("decorators", ())
        function = (
            getattr(function, "__wrapped__", None)
            or _captured(function, "api_view.").get("func")
            or (function.func if isinstance(function, partial) else None)
        )


def allows(layer: Any, method: str) -> bool:
    """False if this is ``require_GET`` or the like, and turns the method away."""
    return method in _captured(layer, "require_http_methods.").get("request_method_list", [method])


def atomic_alias(layer: Any) -> str | None:
    """The database on which this layer opens a transaction, if it is ``transaction.atomic``."""
    if layer is transaction.atomic:
        return DEFAULT_DB_ALIAS
    block = _captured(layer, "ContextDecorator.").get("self", layer)
    return (block.using or DEFAULT_DB_ALIAS) if isinstance(block, transaction.Atomic) else None


def _captured(function: Any, maker: str) -> dict[str, Any]:
    """The variables of a closure, if it was made in ``maker``."""
    variables = {}
    code = getattr(function, "__code__", None)
    if code and code.co_qualname.startswith(maker):  # Which wraps() does not overwrite.
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # Not yet assigned.
                variables[name] = cell.cell_contents
    return variables
