"""The tables: keys, each with its lock and what its operation left behind, and the outbox."""

from __future__ import annotations

from datetime import timedelta
from typing import Self

from django.db import models, router
from django.utils import timezone

from django_idempotency.formats import fingerprints, journal
from django_idempotency.formats.digests import scope_digest
from django_idempotency.identity import MAX_KEY_LENGTH, Scope, current_namespace


class IdempotencyKeyQuerySet(models.QuerySet["IdempotencyKey"]):
    def for_scope(self, scope: object) -> Self:
        """The keys of one scope in the current namespace, for look-ups and erasure."""
        return self.filter(scope_digest=scope_digest(current_namespace(), Scope.of(scope).text))

    def halfway(self, older_than: timedelta = timedelta(0)) -> Self:
        """Operations that began at least this long ago, and committed steps without finishing."""
        return self.filter(expires_at=None, created_at__lte=timezone.now() - older_than)


_Manager = models.Manager.from_queryset(IdempotencyKeyQuerySet)


class IdempotencyKeyManager(_Manager["IdempotencyKey"]):
    def get_queryset(self) -> IdempotencyKeyQuerySet:
        # A replica that lags would not know of a key that has just been used.
        keys = super().get_queryset().using(self._db or router.db_for_write(self.model))
        return keys.exclude(fingerprint=fingerprints.MOVED)  # Such a row is not an operation.


class IdempotencyKey(models.Model):
    """One operation: a request, a call or an event."""

    # Rows are found by digests, which no collation or length limit can merge.
    id = models.UUIDField(primary_key=True, editable=False)
    scope_digest = models.UUIDField(editable=False)

    # For people to read. The claim never looks at these.
    namespace = models.TextField(blank=True)
    kind = models.CharField(max_length=16)
    scope = models.TextField(blank=True)
    key = models.CharField(max_length=MAX_KEY_LENGTH)
    endpoint = models.TextField()
    created_at = models.DateTimeField()

    fingerprint = models.BinaryField(null=True)
    steps = models.TextField(blank=True, default="")
    status = models.SmallIntegerField(null=True, blank=True)
    result = models.BinaryField(null=True)
    completed_at = models.DateTimeField(null=True, blank=True)
    # Null while committed steps wait for their operation to finish.
    expires_at = models.DateTimeField(null=True, blank=True)

    objects = IdempotencyKeyManager()

    class Meta:
        db_table = "django_idempotency_key"
        default_permissions = ("view", "delete")
        permissions = [
            ("view_stored_result", "Can view stored responses and results"),
            ("abandon_idempotencykey", "Can close a halfway operation as abandoned"),
        ]
        indexes = [
            models.Index(fields=["expires_at"], name="idempotency_expires_at"),
            models.Index(fields=["scope_digest"], name="idempotency_scope_digest"),
            models.Index(fields=["key"], name="idempotency_key"),
            models.Index(fields=["created_at"], name="idempotency_created_at"),
        ]

    def __str__(self) -> str:
        return self.key

    @property
    def finished_steps(self) -> list[str]:
        """The names of the steps that have committed, in order."""
        return journal.names(self.steps)


class OutboxMessage(models.Model):
    """A task that its queue has yet to take. It commits with the work that asked for it."""

    id = models.UUIDField(primary_key=True, editable=False)
    namespace = models.TextField(blank=True)
    schema = models.TextField(blank=True)  # The tenant's, with django-tenants.
    queue = models.CharField(max_length=16)
    task = models.TextField()
    payload = models.BinaryField()
    created_at = models.DateTimeField()

    attempts = models.PositiveIntegerField(default=0)
    next_attempt_at = models.DateTimeField()
    last_error = models.TextField(blank=True)

    class Meta:
        db_table = "django_idempotency_outbox"
        default_permissions = ("view", "delete")
        indexes = [models.Index(fields=["next_attempt_at"], name="idempotency_next_attempt")]

    def __str__(self) -> str:
        return self.task
