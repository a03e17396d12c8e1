"""The admin: what happened to this key, and which messages are still waiting."""

from django_idempotency.admin.keys import IdempotencyKeyAdmin
from django_idempotency.admin.outbox import OutboxMessageAdmin

__all__ = ["IdempotencyKeyAdmin", "OutboxMessageAdmin"]
