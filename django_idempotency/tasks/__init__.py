"""Celery: ``IdempotentTask``, and the app's upkeep as tasks for beat."""

from celery import shared_task

from django_idempotency.core.purge import purge
from django_idempotency.messages.relay import relay
from django_idempotency.tasks.base import IdempotentTask

__all__ = ["IdempotentTask", "purge_expired_keys", "relay_outbox"]


@shared_task(name="django_idempotency.tasks.purge_expired_keys")
def purge_expired_keys() -> int:
    """Delete expired keys on every database that holds any, and return how many."""
    return purge().deleted


@shared_task(name="django_idempotency.tasks.relay_outbox")
def relay_outbox() -> int:
    """Send the messages that were left in the outbox, and return how many were sent."""
    return relay().sent
