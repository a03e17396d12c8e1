"""The ``fingerprint`` column: the payload's digest, or a mark that recovery has put there.

Recovery's marks go here because every release refuses a retry whose fingerprint does not match. So
a worker that knows nothing of recovery cannot resume an operation behind its back.
"""

from uuid import UUID

from django_idempotency.formats import encryption

DIGEST_BYTES = 32
RECOVERING = b"recovering"  # What the column held before follows it.
ABANDONED = b"abandoned"


def dump(digest: bytes | None, key_id: UUID) -> bytes | None:
    """Encrypted if there are keys, because a plain digest lets a reader guess a short payload."""
    if digest is None or not encryption.ciphers():
        return digest
    return encryption.seal(digest, key_id.bytes + b"\0fingerprint")


def load(stored: bytes | None, key_id: UUID) -> bytes | None:
    if stored is None or len(stored) == DIGEST_BYTES:
        return stored
    return encryption.unseal(stored, key_id.bytes + b"\0fingerprint")


def is_recovering(stored: bytes | None) -> bool:
    return stored is not None and len(stored) != DIGEST_BYTES and stored.startswith(RECOVERING)
