"""Celery: ``IdempotentTask``, and the app's upkeep as tasks for beat."""

from celery import shared_task

from django_idempotency.core.purge import purge
from django_idempotency.tasks.base import IdempotentTask

__all__ = ["IdempotentTask", "purge_expired_keys"]


@shared_task(name="django_idempotency.tasks.purge_expired_keys")
def purge_expired_keys() -> int:
    """Delete expired keys on every database that holds any, and return how many."""
    return purge().deleted
