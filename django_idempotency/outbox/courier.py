"""The thread that talks to the broker, so that whoever waits for it can stop waiting.

Celery has no timeout for a whole send. A broker or a result back end that is down holds its caller
for many seconds, and one that is frozen holds it for ever.
"""

import os
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import copy_context
from functools import cache, partial
from queue import SimpleQueue
from threading import Lock, Thread

from django.db import close_old_connections

# All in seconds. A failure that took SLOW is a sign of an outage for the next REST.
SLOW, REST = 0.2, 2
# A thread that has been in one job this long is stuck, and a new one takes the later jobs.
STUCK, MOST_THREADS = 3.5, 8


class Courier(Thread):
    """Not a ThreadPoolExecutor, whose stuck thread would keep the process from ending."""

    def __init__(self) -> None:
        super().__init__(name="django-idempotency outbox", daemon=True)
        self._jobs: SimpleQueue[tuple[Callable[[], object], Future[object]] | None] = SimpleQueue()
        self._busy_since: float | None = None
        self._down_until = 0.0
        self.start()

    def busy_for(self) -> float:
        since = self._busy_since
        return 0 if since is None else time.monotonic() - since

    def patience_left(self, patience: float) -> float:
        """Less what the broker has already cost, so that many messages do not wait many times."""
        return 0 if time.monotonic() < self._down_until else patience - self.busy_for()

    def call(self, job: Callable[[], object], patience: float) -> None:
        """Run the job, or raise ``TimeoutError``. By then it may have begun, and may yet end."""
        outcome: Future[object] = Future()
        if patience > 0:
            self._jobs.put((partial(copy_context().run, job), outcome))
        if not wait([outcome], max(patience, 0)).done:
            outcome.cancel()
            raise TimeoutError("The broker has not answered.")
        outcome.result()

    def retire(self) -> None:
        self._jobs.put(None)

    def run(self) -> None:
        for job, outcome in iter(self._jobs.get, None):
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(self._do(job))
                except Exception as error:
                    outcome.set_exception(error)

    def _do(self, job: Callable[[], object]) -> object:
        self._busy_since = time.monotonic()
        try:
            return job()
        except Exception:
            if self.busy_for() > SLOW:
                self._down_until = time.monotonic() + REST
            raise
        finally:
            self._busy_since = None
            close_old_connections()  # A receiver of Celery's signals may have opened one.


def courier() -> Courier:
    lock, couriers = _of_process(os.getpid())  # A thread does not survive a fork.
    with lock:
        couriers[:] = filter(Thread.is_alive, couriers)
        if not couriers or (couriers[-1].busy_for() > STUCK and len(couriers) < MOST_THREADS):
            for stuck in couriers[-1:]:
                stuck.retire()
            couriers.append(Courier())
        return couriers[-1]


@cache
def _of_process(process_id: int) -> tuple[Lock, list[Courier]]:
    return Lock(), []
