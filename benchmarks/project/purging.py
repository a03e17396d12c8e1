"""The purge, as a worker's command."""

import resource
import sys
from time import perf_counter

from django.core.management import call_command

from benchmarks.project.client import Client


def timed(client: Client) -> float:
    started = perf_counter()
    call_command("idempotency_purge", verbosity=0)
    return perf_counter() - started


def peak_memory(client: Client) -> int:
    """In bytes, for the whole process, which takes in the database driver."""
    timed(client)
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
