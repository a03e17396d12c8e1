"""Results as they are stored: a format byte, then the payload, encrypted if there are keys."""

from __future__ import annotations

import os
from functools import lru_cache
from typing import TYPE_CHECKING

from django.core.exceptions import ImproperlyConfigured

from django_idempotency.exceptions import ResultUnreadable
from django_idempotency.options import get_settings

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

PLAIN = b"\x01"
AES_256_GCM = b"\x02"
NONCE_BYTES = 12


def seal(payload: bytes, context: bytes) -> bytes:
    """``context`` names the place it is stored, so that it cannot be moved to another row."""
    if not (available := ciphers()):
        return PLAIN + payload
    nonce = os.urandom(NONCE_BYTES)
    return AES_256_GCM + nonce + available[0].encrypt(nonce, payload, context)


def unseal(stored: bytes, context: bytes) -> bytes:
    form, rest = bytes(stored[:1]), bytes(stored[1:])
    if form == PLAIN:
        return rest
    if form != AES_256_GCM:
        raise ResultUnreadable("A stored result is damaged, or was written by a later release.")
    for cipher in ciphers():
        from cryptography.exceptions import InvalidTag

        try:
            return cipher.decrypt(rest[:NONCE_BYTES], rest[NONCE_BYTES:], context)
        except (InvalidTag, ValueError):
            continue
    raise ResultUnreadable(
        "None of ENCRYPTION_KEYS decrypts a stored result. Put back the key that encrypted it."
    )


def ciphers() -> list[AESGCM]:
    keys = get_settings().encryption_keys
    return _ciphers(keys) if keys else []


@lru_cache(maxsize=1)
def _ciphers(keys: tuple[bytes, ...]) -> list[AESGCM]:
    try:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM
    except ImportError as error:
        raise ImproperlyConfigured(
            "ENCRYPTION_KEYS needs the cryptography package: install the extra 'encryption'."
        ) from error
    return [AESGCM(key) for key in keys]
