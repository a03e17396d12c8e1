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
from threading import Thread

from django.db import close_old_connections


class Courier:
    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Callable[[], object], Future[object]]] = SimpleQueue()
        self._busy_since: float | None = None
        # Not a ThreadPoolExecutor, whose stuck thread would keep the process from ending.
        Thread(target=self._work, name="django-idempotency outbox", daemon=True).start()

    def busy_for(self) -> float:
        """For how many seconds the present job has been running."""
        since = self._busy_since
        return 0 if since is None else time.monotonic() - since

    def call(self, job: Callable[[], object], patience: float) -> None:
        """Run the job, or raise ``TimeoutError``. By then it may have begun, and may yet end."""
        outcome: Future[object] = Future()
        if patience > 0:
            self._jobs.put((partial(copy_context().run, job), outcome))
        if not wait([outcome], max(patience, 0)).done:
            outcome.cancel()
            raise TimeoutError("The broker has not answered.")
        outcome.result()

    def _work(self) -> None:
        while True:
            job, outcome = self._jobs.get()
            if outcome.set_running_or_notify_cancel():
                self._busy_since = time.monotonic()
                try:
                    outcome.set_result(self._run(job))
                except Exception as error:
                    outcome.set_exception(error)

    def _run(self, job: Callable[[], object]) -> object:
        try:
            return job()
        finally:
            self._busy_since = None
            close_old_connections()  # A receiver of Celery's signals may have opened one.


def courier() -> Courier:
    return _courier_of(os.getpid())  # A thread does not survive a fork.


@cache
def _courier_of(process_id: int) -> Courier:
    return Courier()
