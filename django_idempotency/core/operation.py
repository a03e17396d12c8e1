"""The running operation as its own code sees it: derived keys and steps."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from typing import Any, ParamSpec, TypeVar, overload
from uuid import UUID, uuid4

from asgiref.sync import iscoroutinefunction

from django_idempotency.core.bridge import async_to_sync, sync_to_async
from django_idempotency.core.steps import refuse
from django_idempotency.exceptions import OperationError
from django_idempotency.formats.digests import derived_key

P = ParamSpec("P")
T = TypeVar("T")

_current: ContextVar[Operation] = ContextVar("django_idempotency.operation")


def current_operation() -> Operation:
    """The innermost running operation. In a view that was sent no key, an unprotected one."""
    operation = _current.get(None)
    # A background task that the operation started still has it in its context afterwards.
    if operation is None or not operation._is_running:
        raise OperationError(
            "No operation is running. Call current_operation() inside a view, function or task "
            "that this app guards."
        )
    return operation


def keyed_database() -> str | None:
    """The alias of the running operation, if there is one and it holds a key."""
    operation = _current.get(None)
    return operation._database() if operation and operation._holds_key else None


def current_database() -> str | None:
    """The alias of the running operation, if there is one."""
    operation = _current.get(None)
    return operation._database() if operation and operation._is_running else None


class Operation:
    """One attempt at an operation. Get it from ``current_operation()``."""

    _is_running = _holds_key = _in_step = False
    _step_names: tuple[str, ...] = ()

    def __init__(
        self,
        key_id: UUID | None,
        database: Callable[[], str],
        take_step: Callable[[str, Callable[[], Any]], Any] | None,
    ) -> None:
        """``key_id`` is ``None`` if no key was sent, and ``take_step`` unless it is resumable."""
        self._id = key_id
        self._database = database
        self._take_step = take_step

    def __enter__(self) -> None:
        self._token = _current.set(self)
        self._is_running, self._holds_key = True, self._id is not None

    def __exit__(self, *exception: object) -> None:
        self._is_running = self._holds_key = False
        _current.reset(self._token)

    def derive_key(self, name: str) -> str:
        """A key for another API: a UUID that is the same on every attempt at this operation."""
        self._id = self._id or uuid4()
        return derived_key(self._id, name)

    def step(self, name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run ``function`` and commit its writes with its result; on a retry, give that result."""
        if not isinstance(name, str) or not name:
            refuse(name, "needs a name that is a string")
        if self._take_step is None:
            refuse(name, "needs resumable=True on its view, function or task")
        if not self._is_running:
            refuse(name, "comes after its operation has ended. Take it before returning")
        if name in self._step_names:
            refuse(name, "was already taken. Give each step a name of its own")
        if self._in_step:
            refuse(name, "is inside another step. Take steps one after the other")
        if iscoroutinefunction(function):
            refuse(name, "has an async function. Use await operation.astep()")
        self._in_step = True
        try:
            value: T = self._take_step(name, partial(function, *args, **kwargs))
        finally:
            self._in_step = False
        self._step_names += (name,)
        return value

    @overload
    async def astep(
        self, name: str, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...

    @overload
    async def astep(
        self, name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...

    async def astep(self, name: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """``step`` for async code. The function may be sync or async."""
        if iscoroutinefunction(function):
            function = async_to_sync(function)
        return await sync_to_async(self.step)(name, function, *args, **kwargs)
