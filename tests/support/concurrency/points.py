"""Finding every point at which a process is about to talk to its database, or just has."""

import signal
from contextlib import ExitStack, contextmanager
from itertools import count
from unittest.mock import patch

from django.db import connections
from django.db.backends.utils import CursorWrapper

from tests.support.concurrency import stage
from tests.support.concurrency.workers import Died, Worker, die


@contextmanager
def at_every_point(visit):
    """Call ``visit("before" or "after", statement)``. The statements themselves run as ever."""

    def around(owner, name, label=None):
        original = getattr(owner, name)

        def wrapper(self, *args, **kwargs):
            statement = label or " ".join(str(args[0]).split())
            visit("before", statement)
            value = original(self, *args, **kwargs)
            visit("after", statement)
            return value

        return patch.object(owner, name, wrapper)

    connection = connections["default"]
    connection.ensure_connection()
    with ExitStack() as stack:
        stack.enter_context(around(CursorWrapper, "_execute"))
        stack.enter_context(around(CursorWrapper, "_executemany"))
        stack.enter_context(around(type(connection), "_commit", "COMMIT"))
        stack.enter_context(around(type(connection), "_rollback", "ROLLBACK"))
        yield


def pausing_at(paused_point, gate, function, *args):
    """Call the function, and hold it at the gate just before that statement."""
    points = count()

    def visit(side, statement):
        if side == "before" and next(points) == paused_point:
            stage.mark("paused", statement)
            stage.hold(gate)

    with at_every_point(visit):
        return function(*args)


def dying_at(fatal_point, function, *args):
    points = count()

    def visit(side, statement):
        if next(points) == fatal_point:
            stage.mark("killed", f"{side} {statement}")
            die()

    with at_every_point(visit):
        return function(*args)


def each_kill(prepare, function, *args):
    """For each point: a new key, prepared, and then ``function(key, *args)`` killed there."""
    for point in count():
        prepare(key := f"K{point}")
        with Worker() as victim:
            try:
                victim.call(dying_at, point, function, key, *args)
                break
            except Died:
                assert victim.process.exitcode == -signal.SIGKILL
        yield key, f"killed {stage.notes('killed')[-1]}"
    assert {"before COMMIT", "after COMMIT"} <= set(stage.notes("killed"))


def each_pause(paused, intruder, prepare, function, intrude):
    """For each point: a new key, what the function that was paused there gave, and the intruder."""
    for point in count():
        intruder.call(prepare, key := f"K{point}")
        paused.start(pausing_at, point, key, function, key)
        stage.wait_until(lambda key=key: stage.count(key) or paused.has_answered(), "a pause")
        if not stage.count(key):
            break
        intrusion = intruder.call(intrude, key)
        stage.release(key)
        yield key, paused.result(), intrusion
    paused.result()
    assert "COMMIT" in stage.notes("paused")
