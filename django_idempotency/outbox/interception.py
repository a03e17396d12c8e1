"""Holding back Celery's messages. Importing this module puts it into effect.

Celery builds each message as usual, in its caller's thread: routes, serializer, ids and signals.
Only the last step differs. The producer that it is given stores the message, and sends nothing.
"""

import os
import time
from contextvars import ContextVar
from functools import partial
from threading import get_ident
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from celery.exceptions import TimeoutError as ResultTimeout
from celery.result import GroupResult, ResultSet
from django.db import DEFAULT_DB_ALIAS
from kombu import serialization

from django_idempotency.compat import celery as compat
from django_idempotency.compat.celery import wrapping
from django_idempotency.core.operation import current_operation, in_own_thread, keyed_database
from django_idempotency.exceptions import OperationError
from django_idempotency.formats import messages
from django_idempotency.outbox import rows
from django_idempotency.outbox.brokers import Broker, address

# A response waits this many seconds for the broker, and then leaves the message to the relay. The
# rest that follows makes it one wait in all, however many messages the response has.
PATIENCE, REST = 1.5, 4
# In seconds. Code that keeps asking for a task's state for this long is waiting for it.
POLLING = 0.5
LONGEST_WAIT = 60
STILL_OPEN = (
    "The task's sender has not committed, so the task cannot see its writes and may be waiting "
    "for its locks. Wait for the result after the commit, or give get() a longer timeout."
)

_brokers: WeakKeyDictionary[Any, Broker] = WeakKeyDictionary()
os.register_at_fork(after_in_child=_brokers.clear)
# Only its on_commit hook keeps a message alive, so a rollback takes it out of here.
_held: WeakValueDictionary[int, "Held"] = WeakValueDictionary()
# What Celery would have written to a Redis result back end before the next message.
_chords: ContextVar[tuple[Any, ...]] = ContextVar("django_idempotency.chords", default=())


class Held:
    """A message that waits for its commit, unless its sender waits for its result."""

    def __init__(self, app: Any, message: messages.Message) -> None:
        self.payload = messages.dump(message)
        self.publish: Any = partial(_brokers[app].publish, app, message)
        # Who may ask for it early: its operation, and the thread that has its transaction.
        self.owners: set[object] = {current_operation()} if keyed_database() else set()
        self.looked_at: list[float] = []  # The first two looks at its state, and the latest.
        _held[id(self)] = self

    def store(self, alias: str, queue: str, task: str) -> None:
        self.owners.add(get_ident())
        rows.store(alias, queue, task, self.payload, self.committed, runs_here=False)

    def send(self) -> None:
        if self.publish:
            self.publish()
            self.publish = None

    def committed(self) -> None:
        self.owners.clear()
        self.send()


class Recorder:
    """What Celery uses of kombu's ``Producer``."""

    def __init__(self, app: Any, alias: str, task: str) -> None:
        self.connection = _brokers[app].unopened
        self.app, self.alias, self.task, self.reply_queues = app, alias, task, list[Any]()

    def publish(self, body: Any, serializer: str, **options: Any) -> None:
        content_type, encoding, body = serialization.dumps(body, serializer)
        options.update(content_type=content_type, content_encoding=encoding, retry=False)
        declare = [*(options["declare"] or ()), *self.reply_queues]
        options["declare"] = [each.as_dict(recurse=True) for each in declare]
        options["exchange"] = getattr(options["exchange"], "name", options["exchange"])
        for name in ("retry_policy", "timeout", "confirm_timeout"):  # Link has its own.
            options.pop(name, None)
        body = body.encode(encoding or "utf-8") if isinstance(body, str) else body
        broker, chords = _brokers[self.app].address, list(_chords.get())
        message = messages.Message(self.app.main, broker, options, chords, body)
        _chords.set(())
        held = Held(self.app, message)
        in_own_thread(partial(held.store, self.alias, message.destination, self.task))


@wrapping("app.base:Celery", "send_task")
def _record(send_task: Any, app: Any, name: str, *args: Any, **options: Any) -> Any:
    if alias := rows.holding_database():
        broker = _brokers.get(app) or _brokers.setdefault(app, Broker(app, PATIENCE, REST))
        producer = options.get("producer") or options.get("publisher")
        given = options.pop("connection", None) or (producer and producer.connection)
        if given and address(given) != broker.address:
            raise OperationError(
                f"The outbox cannot keep {name} for a broker that is not its app's. Send it "
                "through a Celery app for that broker, or in outbox.immediately()."
            )
        options["producer"] = Recorder(app, alias, name)
    return send_task(app, name, *args, **options)


@wrapping("contrib.django.task:DjangoTask", "delay_on_commit", "apply_async_on_commit")
def _record_now(on_commit: Any, task: Any, /, *args: Any, **kwargs: Any) -> None:
    """Celery's hook would run after the operation, and a crash before it would lose the task."""
    if rows.holding_database() == DEFAULT_DB_ALIAS and not task.app.conf.task_always_eager:
        getattr(task, on_commit.__name__.removesuffix("_on_commit"))(*args, **kwargs)
    else:
        on_commit(task, *args, **kwargs)


@wrapping("app.task:Task", "retry", "replace")
def _send_at_once(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    """These send a message and then raise, which rolls the operation back."""
    with rows.holding_in(None):
        return method(*args, **kwargs)


# Sending a task also talks to the result back end. That waits too, as the back end may be down.


@wrapping("backends.rpc:RPCBackend", "on_task_call")
def _record_reply_queue(declare: Any, backend: Any, producer: Any, task_id: str) -> None:
    if isinstance(producer, Recorder):
        producer.reply_queues.append(backend.binding)
    else:
        declare(backend, producer, task_id)


@wrapping("backends.redis:RedisBackend", "set_chord_size")
def _record_size(write: Any, backend: Any, group_id: str, size: int) -> None:
    if rows.holding_database():
        _chords.set((*_chords.get(), (group_id, size)))
    else:
        write(backend, group_id, size)


@wrapping("backends.redis:RedisBackend", "apply_chord")
def _record_members(write: Any, backend: Any, header: Any, *args: Any, **kwargs: Any) -> None:
    if not rows.holding_database():
        write(backend, header, *args, **kwargs)
    elif not compat.is_lazy(header[1]) and any(isinstance(each, GroupResult) for each in header[1]):
        _chords.set((*_chords.get(), (header[0], backend.app.GroupResult(*header).as_tuple())))


@wrapping("backends.redis:ResultConsumer", "consume_from")
@wrapping("backends.rpc:ResultConsumer", "consume_from")
def _subscribe_later(subscribe: Any, consumer: Any, task_id: str) -> None:
    if not rows.holding_database():
        subscribe(consumer, task_id)


@wrapping("backends.redis:ResultConsumer", "cancel_for")
def _unsubscribe_if_subscribed(unsubscribe: Any, consumer: Any, task_id: str) -> None:
    """A result calls this as it is freed. Celery 5.4 would ask Redis, and wait if it is down."""
    if consumer.backend.get_key_for_task(task_id) in consumer.subscribed_to:
        unsubscribe(consumer, task_id)


# A sender that waits for a result would wait for ever, so its message leaves before the commit.


@wrapping("result:AsyncResult", "get", "wait")
@wrapping("result:ResultSet", "join", "join_native", "iter_native")
def _wait(wait: Any, result: Any, timeout: float | None = None, *args: Any, **kwargs: Any) -> Any:
    awaited = [each for each in _members(result) if not each.ignored]
    for each in awaited:
        compat.subscribe(each)
    for held in (behind := _held_for(awaited)):
        held.send()
    if not (behind or keyed_database()):
        return wait(result, timeout, *args, **kwargs)
    try:
        return wait(result, LONGEST_WAIT if timeout is None else timeout, *args, **kwargs)
    except (ResultTimeout, TimeoutError) as error:
        error.add_note(STILL_OPEN)
        raise


@compat.wrapping_state
def _look(look: Any, result: Any) -> Any:
    """Putting the state in a response is not waiting. Asking for it again and again is."""
    for held in _held_for([result]):
        held.looked_at[2:] = [time.monotonic()]
        if (waited := held.looked_at[-1] - held.looked_at[0]) > POLLING and held.looked_at[2:]:
            held.send()
            if waited > LONGEST_WAIT:
                raise ResultTimeout(STILL_OPEN)
    return look(result)


def _members(result: Any) -> list[Any]:
    if isinstance(result, ResultSet):
        return [member for each in result.results or () for member in _members(each)]
    return [result]


def _held_for(results: list[Any]) -> list[Held]:
    """The messages that name these results. The first of a chain or a chord names all the rest."""
    askers = {get_ident(), keyed_database() and current_operation()}
    mine = [held for each in _held.valuerefs() if (held := each()) and held.owners & askers]
    return [held for held in mine if any(str(r.id).encode() in held.payload for r in results)]
