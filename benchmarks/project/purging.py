"""The purge, as a worker's command."""

import resource
import sys
import tracemalloc
from time import perf_counter

from benchmarks.project.client import Client
from django_idempotency.core.purge import purge


def timed(client: Client) -> dict[str, float]:
    started = perf_counter()
    deleted = purge().deleted
    return {"deleted": deleted, "seconds": perf_counter() - started}


def traced(client: Client) -> dict[str, float]:
    """Python's peak, and the whole process's, which takes in the database driver."""
    tracemalloc.start()
    deleted = purge().deleted
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    unit = 1 if sys.platform == "darwin" else 1024
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return {"deleted": deleted, "python": peak, "resident": resident}
