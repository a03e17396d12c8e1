"""Publishing a stored message, on connections of our own: with confirms, and with time limits."""

import time
from contextlib import closing, suppress
from typing import Any

from amqp.exceptions import ChannelError, MessageNacked
from kombu import Producer, Queue
from kombu.utils.url import maybe_sanitize_url

from django_idempotency.compat import celery as compat
from django_idempotency.formats.messages import Message, load_declared
from django_idempotency.outbox.rows import holding_in


class NotSent(Exception):
    """Its text becomes the row's ``last_error``."""


def address(connection: Any) -> str:
    """Without its password. Connecting to RabbitMQ renames localhost, so that is done here too."""
    urls = ";".join(map(str, map(maybe_sanitize_url, connection.alt))) or connection.as_uri()
    return urls.replace("localhost", "127.0.0.1")


class Link:
    """One connection, with publisher confirms whatever the project's settings."""

    def __init__(self, app: Any, patience: float) -> None:
        hosts = len(app.connection_for_write().alt) or 1
        options: Any = {"confirm_publish": True, "max_retries": 0, "retry_on_timeout": False}
        options |= {"socket_timeout": patience, "socket_connect_timeout": patience}
        self.connection = app.connection_for_write(
            connect_timeout=patience / hosts, transport_options=options
        )
        self.connection.ensure_connection(  # Each host of a failover list once, with no pause.
            max_retries=hosts - 1, interval_start=0, interval_step=0, timeout=patience
        )
        compat.limit_waits(self.connection, patience)
        self._producer: Any = Producer(self.connection, auto_declare=False)
        self._stored, self._declare = list[Any](), list[Any]()

    def publish(self, message: Message) -> None:
        options, channel = message.options, self._producer.channel
        if options["declare"] != self._stored:  # Making these takes a third of a publish.
            self._stored = options["declare"]
            self._declare = [load_declared(each).bind(channel) for each in self._stored]
        if options["exchange"] and self.connection.transport.driver_type == "redis":
            # Redis may have lost its routing table, and would then drop the message.
            channel.state.clear()
            self.connection.declared_entities.clear()
        # RabbitMQ confirms a message that it had no queue for, unless the message is mandatory.
        # Only a broadcast or an event, which declares no queue, may go unheard.
        is_mandatory = any(isinstance(each, Queue) for each in self._declare)
        ours = {"declare": self._declare, "mandatory": is_mandatory}
        self._producer.publish(message.body, **options | ours)


class Broker:
    """One app's broker. Threads share it, and each publish has a connection to itself."""

    def __init__(self, app: Any, patience: float, rest: float = 0) -> None:
        """It waits ``patience`` seconds for an answer. After a failure, it does not try again for
        ``rest`` times as long as that took.
        """
        self.patience, self.rest, self.unopened = patience, rest, app.connection_for_write()
        self.address = address(self.unopened)
        self._idle: list[Link] = []
        self._outage = 0.0, ""  # Until when it is taken to be down, and why.

    def publish(self, app: Any, message: Message) -> None:
        until, reason = self._outage
        if (started := time.monotonic()) < until:
            raise NotSent(reason)
        server, target = "The result back end", message.options["routing_key"]
        try:
            self._start_chords(app, message.chords)
            server = f"The broker {self.address}"
            self._publish(app, message)
        except MessageNacked as error:
            raise NotSent(f"{server} refused it. The queue {target!r} may be full.") from error
        except ChannelError as error:
            raise NotSent(f"{server} has nowhere to put a task for {target!r}: {error}") from error
        except Exception as error:
            now, reason = time.monotonic(), f"{server} failed: {type(error).__name__}: {error}"
            self._outage = now + self.rest * (now - started), reason
            raise NotSent(reason) from error

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                compat.hang_up(self._idle.pop().connection)

    def _publish(self, app: Any, message: Message, may_reconnect: bool = True) -> None:
        try:
            link = self._idle.pop()
        except IndexError:
            link, may_reconnect = Link(app, self.patience), False
        started = time.monotonic()
        try:
            link.publish(message)
        except MessageNacked:
            self._idle.append(link)
            raise
        except Exception:
            # The broker may have restarted, or lost the queue. A new connection declares it again.
            compat.hang_up(link.connection)
            self.close()
            if not may_reconnect or time.monotonic() - started > self.patience / 4:
                raise
            self._publish(app, message, may_reconnect=False)
        else:
            self._idle.append(link)

    def _start_chords(self, app: Any, chords: list[Any]) -> None:
        for group_id, value in chords:
            backend = compat.impatient_redis_backend(app, self.patience)
            with closing(backend.client.connection_pool), holding_in(None):
                if isinstance(value, int):
                    backend.set_chord_size(group_id, value)
                else:
                    key = backend.get_key_for_group(group_id)
                    backend.set(key, backend.encode({"result": value}))
