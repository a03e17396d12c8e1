"""The running operation as its own code sees it: derived keys and steps."""

from __future__ import annotations

import base64
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar, overload
from uuid import UUID, uuid4

from asgiref.sync import async_to_sync, iscoroutinefunction, sync_to_async
from django.db import connections, transaction

from django_idempotency.core.lock import Lock
from django_idempotency.core.watch import Watch
from django_idempotency.databases import write_alias
from django_idempotency.exceptions import KeyInFlight, OperationError
from django_idempotency.formats import encryption, results
from django_idempotency.formats.digests import uuid_of

P = ParamSpec("P")
T = TypeVar("T")

_current: ContextVar[Operation] = ContextVar("django_idempotency.operation")


def current_operation() -> Operation:
    """The innermost running operation. In a view that was sent no key, an unprotected one."""
    operation = _current.get(None)
    if operation is None or not operation._is_running:
        raise OperationError(
            "No operation is running. Call current_operation() inside a view, function or task "
            "that this app guards."
        )
    return operation


class Operation:
    """One attempt at an operation. Get it from ``current_operation()``."""

    _is_running = _in_step = False
    _random_id: UUID | None = None
    _names: tuple[str, ...] = ()

    def __init__(
        self, resumable: bool, lock: Lock | None, database: Callable[[], str] = write_alias
    ) -> None:
        self._resumable = resumable
        self._lock = lock
        self._database = database
        self._watch = Watch(lock) if lock else None

    def __enter__(self) -> Operation:
        self._token = _current.set(self)
        self._is_running = True
        if self._watch:
            self._watch.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._watch:
            self._watch.stop()
        self._is_running = False
        _current.reset(self._token)

    def derive_key(self, name: str) -> str:
        """A key for another API: a UUID that is the same on every attempt at this operation."""
        if self._lock is None and self._random_id is None:
            self._random_id = uuid4()
        own_id = self._lock.claim.identity.id if self._lock else self._random_id
        return str(uuid_of("derived", str(own_id), name))

    def step(self, name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run ``function`` and commit its writes with its result; on a retry, give that result."""
        self._check_step(name, function)
        lock = self._lock
        database = lock.claim.database if lock else self._database()
        context = lock.claim.identity.id.bytes + name.encode() if lock else b""
        if lock and (recorded := lock.steps.get(name)):
            self._names += (name,)
            value: T = results.load(
                encryption.unseal(base64.b64decode(recorded), context), database
            )
            return value
        self._mark_step(True)
        try:
            # A savepoint, so that a step which fails leaves nothing even if the caller goes on.
            with transaction.atomic(using=database):
                value = function(*args, **kwargs)
                _require_healthy_transaction(name, database)
                payload = results.dump(value, database)
            self._names += (name,)
            if lock:
                lock.commit_step(name, base64.b64encode(encryption.seal(payload, context)).decode())
        finally:
            self._mark_step(False)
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

    def _mark_step(self, in_step: bool) -> None:
        self._in_step = in_step
        if self._watch:
            self._watch.mark_step(in_step)

    def _has_effects(self) -> bool:
        return bool(self._names or (self._watch and self._watch.has_effects()))

    def _can_commit(self) -> bool:
        return self._lock is None or self._lock.can_commit()

    def _check_step(self, name: str, function: object) -> None:
        lock = self._lock
        if not isinstance(name, str) or not name:
            problem = "needs a name that is a string"
        elif not self._resumable:
            problem = "needs resumable=True on its view, function or task"
        elif not self._is_running:
            problem = "comes after its operation has ended. Take it before returning"
        elif name in self._names:
            problem = "was already taken. Give each step a name of its own"
        elif self._in_step:
            problem = "is inside another step. Take steps one after the other"
        elif iscoroutinefunction(function):
            problem = "has an async function. Use await operation.astep()"
        elif lock is None:
            return
        elif connections[lock.claim.database] is not lock.table.connection:
            problem = "is outside its operation's thread. In async code, use await astep()"
        elif self._watch and self._watch.has_effects():
            problem = (
                "follows a write or an on_commit hook made outside a step, which a retry would "
                "repeat. Move that into a step, or after the last one"
            )
        else:
            if lock.is_lost:
                raise KeyInFlight
            lock.committable_blocks()
            _require_healthy_transaction(name, lock.claim.database)
            return
        raise OperationError(f"The step {name!r} {problem}.")


def _require_healthy_transaction(name: str, database: str) -> None:
    if transaction.get_rollback(database):
        raise OperationError(
            f"The step {name!r} cannot commit: its transaction is marked for rollback. "
            "Catch database errors outside an atomic() block of their own."
        )
