"""Celery's private names, and the methods that the outbox wraps. Only Celery's users import it."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from inspect import unwrap
from pkgutil import resolve_name
from typing import Any

from celery import _state
from celery.utils import functional


def wrapping(owner: str, *names: str) -> Callable[[Any], Any]:
    """Replace these methods of a class with the decorated function, which is given the original.

    Celery has no hook for holding a message back: a signal's receiver cannot cancel a publish.
    """

    def replace(cls: type, name: str, wrapper: Callable[..., Any]) -> None:
        call = partial(wrapper, original := getattr(cls, name))
        setattr(cls, name, wraps(original)(lambda *args, **kwargs: call(*args, **kwargs)))

    def decorator(wrapper: Any) -> Any:
        with suppress(ImportError):  # A Celery before 5.4 has no DjangoTask.
            for name in names:
                replace(resolve_name(f"celery.{owner}"), name, wrapper)
        return wrapper

    return decorator


# Every look at a result's state comes here, whichever property or method asked.
wrapping_state = wrapping("result:AsyncResult", "_get_task_meta")


def active_apps() -> list[Any]:
    """Every Celery app in this process, the current one first."""
    state: Any = _state
    return [state.get_current_app(), *state._get_active_apps()]


def is_lazy(results: object) -> bool:
    """Whether a chord's header is a generator, whose members Celery does not record."""
    return isinstance(results, vars(functional)["_regen"])


def subscribe(results: list[Any]) -> None:
    """Listen for the results that have not come, on a back end that pushes them."""
    for result in [each for each in results if not each._cache and each.backend.is_async]:
        consumer = result.backend.result_consumer
        unwrap(type(consumer).consume_from)(consumer, result.id)


def impatient_redis_backend(app: Any, seconds: float) -> Any:
    """A copy of the app's result back end that has time limits, and does not retry."""
    backend = app._get_backend()
    backend.connparams.update(socket_timeout=seconds, socket_connect_timeout=seconds)
    backend.connparams.update(retry_on_timeout=False)
    backend.ensure = lambda function, args, **policy: function(*args)
    return backend


def limit_waits(connection: Any, seconds: float) -> None:
    """Put a time limit on RabbitMQ's socket. The option ``read_timeout`` does not work with TLS."""
    if sock := getattr(connection._connection, "sock", None):
        sock.settimeout(seconds)


def hang_up(connection: Any) -> None:
    """Close a connection at once. kombu would wait for a frozen RabbitMQ to say goodbye."""
    with suppress(Exception):
        if connection.transport.driver_type == "amqp":
            limit_waits(connection, 0.01)
            connection._connection.collect()
        else:
            connection.release()
