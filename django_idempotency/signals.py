"""Signals for requests, calls and events alike.

Each is sent by ``IdempotencyKey`` with ``kind``, ``namespace``, ``scope``, ``key`` and
``endpoint``, all text, and the response's ``status``, which is ``None`` for a call.
An exception in a receiver is logged and changes nothing.
"""

from django.dispatch import Signal

#: An operation's writes and its result have committed.
operation_completed = Signal()

#: A repeat was given the stored result.
operation_replayed = Signal()

#: An attempt was turned away. Also carries ``error``.
operation_refused = Signal()

#: An attempt stored nothing, so a retry runs. Also carries ``error``, if one was raised.
operation_failed = Signal()
