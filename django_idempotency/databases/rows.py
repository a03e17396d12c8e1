"""What the claim reads from a key's row, and writes to it."""

from datetime import datetime
from typing import NamedTuple


class Row(NamedTuple):
    fingerprint: bytes | None = None
    status: int | None = None
    result: bytes | None = None
    completed_at: datetime | None = None
    expires_at: datetime | None = None
    # A replay needs only those above.
    steps: str = ""
    created_at: datetime | None = None

    def is_expired(self, now: datetime) -> bool:
        return self.expires_at is not None and self.expires_at <= now

    def is_finished(self, now: datetime) -> bool:
        return self.completed_at is not None and not self.is_expired(now)

    def is_halfway(self) -> bool:
        """Steps have committed, and the operation has yet to finish."""
        return self.completed_at is None and bool(self.steps)


class Held(Exception):
    """Someone else has the row, or had it too recently for this transaction to use it."""


class ReadOnly(Held):
    """This transaction can take no row, but may still replay a finished one."""
