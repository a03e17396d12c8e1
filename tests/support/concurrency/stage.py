"""Events that cross processes, and that neither a rollback nor a SIGKILL takes back."""

import time
from pathlib import Path

from django.conf import settings

# Seconds. Only a failing test waits this long. Less than InnoDB's lock wait of 50, so that a
# duplicate which queues for the lock cannot pass for one that was refused at once.
PATIENCE = 45


def mark(event, note=""):
    with Path(settings.PROOF_STAGE, event).open("a") as file:
        file.write(f"{note}\n")


def notes(event):
    path = Path(settings.PROOF_STAGE, event)
    return path.read_text().splitlines() if path.exists() else []


def count(event):
    return len(notes(event))


def wait(event, times=1):
    wait_until(lambda: count(event) >= times, f"{times} of {event!r}")


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Gave up waiting for {what}.")
        time.sleep(0.005)


def hold(gate="gate"):
    """Say that this process has come to the gate, and stay there until it is opened."""
    mark(gate)
    wait(f"{gate} is open")


def release(gate="gate"):
    mark(f"{gate} is open")
