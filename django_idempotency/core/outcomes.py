"""How an attempt ends, and what it leaves for its retries."""

from enum import Enum, auto
from typing import NamedTuple


class Outcome(Enum):
    # The writes commit with the result. The same request replays it, and any other is refused.
    FINISHED = auto()
    # The same, but the result is a rejection, so a corrected request may still use the key.
    REJECTED = auto()
    # Nothing commits, so a retry runs.
    ROLLED_BACK = auto()


class Result(NamedTuple):
    content: bytes = b""  # A response or a function's value, in its stored format.
    status: int | None = None
    outcome: Outcome = Outcome.FINISHED
    error: Exception | None = None  # What a view raised, for the report of a rollback.
