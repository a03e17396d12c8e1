"""Holding back Celery's messages. Importing this module puts it into effect.

Celery builds each message as usual, in its caller's thread: routes, serializer, ids and signals.
Only the last step differs. The producer that it is given stores the message, and sends nothing.
"""

import os
import time
from contextvars import ContextVar
from threading import get_ident
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from celery.app.task import Context
from celery.exceptions import TimeoutError as ResultTimeout
from celery.result import GroupResult, ResultSet
from django.db import DEFAULT_DB_ALIAS
from kombu import serialization
from vine import barrier

from django_idempotency.compat import celery as compat
from django_idempotency.compat.celery import wrapping
from django_idempotency.core.operation import current_operation, in_own_thread, keyed_database
from django_idempotency.exceptions import OperationError
from django_idempotency.formats import messages
from django_idempotency.outbox import rows
from django_idempotency.outbox.brokers import Broker, address
from django_idempotency.outbox.for_celery import stop_counting

# A response waits this many seconds for the broker, and then leaves the message to the relay. The
# rest that follows makes it one wait in all, however many messages the response has.
PATIENCE, REST = 1.5, 4
# In seconds. Code that keeps asking for a task's state for this long is waiting for it.
POLLING, LONGEST_WAIT = 0.5, 60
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

    def __init__(self, recorder: "Recorder", message: messages.Message) -> None:
        self.recorder, self.message, self.is_sent = recorder, message, False
        # Who may ask for it early: its operation, and the thread that has its transaction.
        self.owners: set[object] = {current_operation()} if keyed_database() else set()
        # When they looked at its state, and when their wait for it ends.
        self.looks, self.deadline = list[float](), float("inf")
        self.payload, _held[id(self)] = messages.dump(message), self

    def store(self) -> None:
        self.owners.add(get_ident())
        alias, queue, task = self.recorder.alias, self.message.destination, self.recorder.task
        rows.store(alias, queue, task, self.payload, self.committed, runs_here=False)

    def leads_to(self, task_id: str) -> bool:
        """The first message of a canvas names all the rest, in its body."""
        followers = map(self.recorder.request.get, ("chain", "chord", "link", "link_error"))
        is_canvas = self.recorder.task == "celery.chord_unlock" or any(followers)
        is_own = task_id == self.message.options.get("correlation_id")
        return is_own or (is_canvas and task_id.encode() in self.message.body)

    def send(self) -> None:
        if not self.is_sent:
            _brokers[self.recorder.app].publish(self.recorder.app, self.message)
            self.is_sent = True

    def committed(self) -> None:
        self.owners.clear()
        self.send()


class Recorder:
    """What Celery uses of kombu's ``Producer``."""

    def __init__(self, app: Any, alias: str, task: str, options: dict[str, Any]) -> None:
        self.connection, self.reply_queues = _brokers[app].unopened, list[Any]()
        self.app, self.alias, self.task = app, alias, task
        self.request = Context(options, group=options.get("group_id"))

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
        in_own_thread(Held(self, message).store)


@wrapping("app.base:Celery", "send_task")
def _record(send_task: Any, app: Any, /, name: str, *args: Any, **options: Any) -> Any:
    if alias := rows.holding_database():
        broker = _brokers.get(app) or _brokers.setdefault(app, Broker(app, PATIENCE, REST))
        producer = options.get("producer") or options.get("publisher")
        given = options.pop("connection", None) or (producer and producer.connection)
        if given and address(given) != broker.address:
            raise OperationError(
                f"The outbox cannot keep {name} for a broker that is not its app's. Send it "
                "through a Celery app for that broker, or in outbox.immediately()."
            )
        options["producer"] = Recorder(app, alias, name, options)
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


@wrapping("result:AsyncResult", "then")
@wrapping("result:ResultSet", "then")
def _subscribe_now(then: Any, result: Any, callback: Any, *args: Any, **kwargs: Any) -> Any:
    if not isinstance(callback, barrier):  # Every group has one, whether or not anyone listens.
        compat.subscribe(_members(result))
    return then(result, callback, *args, **kwargs)


# A sender that waits for a result would wait for ever, so its message leaves before the commit.


@wrapping("result:AsyncResult", "get", "wait")
@wrapping("result:ResultSet", "join", "join_native", "iter_native")
def _wait(wait: Any, result: Any, timeout: float | None = None, *args: Any, **kwargs: Any) -> Any:
    awaited, limit = _members(result), LONGEST_WAIT if timeout is None else timeout
    compat.subscribe(awaited)
    if not (_send_early(awaited, limit) or keyed_database()):
        return wait(result, timeout, *args, **kwargs)
    try:
        return wait(result, limit, *args, **kwargs)
    except (ResultTimeout, TimeoutError) as error:
        error.add_note(STILL_OPEN)
        raise


@compat.wrapping_state
def _look(look: Any, result: Any) -> Any:
    """Putting the state in a response is not waiting. Asking for it again and again is."""
    meta, now = look(result), time.monotonic()
    for held in [] if meta["status"] in result.backend.READY_STATES else _held_for([result]):
        if not held.looks or now - held.looks[-1] > POLLING / 2:  # Closer ones count as one look.
            held.looks.append(now)
        if held.looks[2:] and not held.is_sent:
            _send_early([result], LONGEST_WAIT)
        if now > held.deadline:
            raise ResultTimeout(STILL_OPEN)
    return meta


def _send_early(results: list[Any], seconds: float) -> list[Held]:
    for held in _held_for(results):
        stop_counting(held.recorder.app.backend, held.recorder.request)
    for held in (behind := _held_for(results)):  # Now with the message that polls, if there is one.
        held.send()
        held.deadline = time.monotonic() + max(seconds, LONGEST_WAIT)
    return behind


def _members(result: Any) -> list[Any]:
    if isinstance(result, ResultSet):
        return [member for each in result.results or () for member in _members(each)]
    return [] if result.ignored else [result]


def _held_for(results: list[Any]) -> list[Held]:
    askers = {get_ident(), keyed_database() and current_operation()}
    mine = [held for each in _held.valuerefs() if (held := each()) and held.owners & askers]
    return [held for held in mine if any(held.leads_to(str(each.id)) for each in results)]
