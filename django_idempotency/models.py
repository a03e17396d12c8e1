"""The tables: keys, each with its lock and what its operation left behind, and the outbox."""

from __future__ import annotations

from datetime import timedelta
from typing import NamedTuple, Self

from django.db import models, router
from django.db.models import Q
from django.db.models.functions import Substr
from django.http import HttpResponse
from django.utils import timezone

from django_idempotency.exceptions import ResultUnreadable
from django_idempotency.formats import encryption, fingerprints, journal, responses
from django_idempotency.formats.digests import scope_digest
from django_idempotency.identity import (
    MAX_KEY_LENGTH,
    Scope,
    current_namespace,
    current_schema,
    released_namespace,
)

STATES = ("finished", "halfway", "recovering", "abandoned", "expired", "free")


class Erased(NamedTuple):
    erased: int
    left: int  # Halfway operations, which recovery must close first.


class IdempotencyKeyQuerySet(models.QuerySet["IdempotencyKey"]):
    def for_scope(self, scope: object) -> Self:
        """The keys of one scope in the current namespace, for look-ups and erasure."""
        namespaces, text = {current_namespace(), released_namespace()}, Scope.of(scope).text
        return self.filter(scope_digest__in=[scope_digest(each, text) for each in namespaces])

    def halfway(self, older_than: timedelta = timedelta(0)) -> Self:
        """Operations that began at least this long ago, and committed steps without finishing."""
        return self.filter(expires_at=None, created_at__lte=timezone.now() - older_than)

    def in_state(self, state: str) -> Self:
        """The keys that have this ``IdempotencyKey.state``."""
        if state not in STATES:
            raise ValueError(f"No key has the state {state!r}. Choose from: {', '.join(STATES)}.")
        mark = fingerprints.RECOVERING
        start = Substr("fingerprint", 1, len(mark), output_field=models.BinaryField())
        is_recovering, is_abandoned = Q(start=mark), Q(fingerprint=fingerprints.ABANDONED)
        is_closed, now = Q(completed_at__isnull=False), timezone.now()
        conditions = {
            "finished": is_closed & Q(expires_at__gt=now) & ~is_abandoned,
            "halfway": Q(expires_at=None) & (Q(fingerprint=None) | ~is_recovering),
            "recovering": Q(expires_at=None) & is_recovering,
            "abandoned": Q(expires_at__gt=now) & is_abandoned,
            "expired": is_closed & Q(expires_at__lte=now),
            "free": Q(expires_at__isnull=False) & ~is_closed,
        }
        return self.alias(start=start).filter(conditions[state])

    def erase(self) -> Erased:
        """Remove what these keys store, and keep them used. Halfway operations are left."""
        left = self.filter(expires_at=None).count()
        # An abandoned key keeps its mark, so that a late retry still hears that it was undone.
        mark = models.Case(
            models.When(fingerprint=fingerprints.ABANDONED, then="fingerprint"),
            default=models.Value(fingerprints.ERASED),
        )
        closed = self.filter(completed_at__isnull=False)
        return Erased(closed.update(fingerprint=mark, result=b"", steps=""), left)

    # Like delete(), it is not for templates, nor for the manager without all().
    erase.alters_data = erase.queryset_only = True  # type: ignore[attr-defined]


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
            ("recover_idempotencykey", "Can run a halfway operation's recovery handler"),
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
    def state(self) -> str:
        """One of ``STATES``. ``in_state()`` says the same in SQL."""
        mark = bytes(self.fingerprint or b"")
        if self.expires_at is None:
            return "recovering" if fingerprints.is_recovering(mark) else "halfway"
        if self.completed_at is None:
            return "free"
        if self.expires_at <= timezone.now():
            return "expired"
        return "abandoned" if mark == fingerprints.ABANDONED else "finished"

    @property
    def abandoned_by(self) -> str | None:
        """``"recovery"`` or ``"person"``. ``None`` if it is not abandoned, or does not say."""
        return journal.notes(self.steps, self.id).get("abandoned_by")

    def response(self) -> HttpResponse | None:
        """The stored response, without cookies. ``None`` if there is none that can be read."""
        if not self.namespace and current_schema():
            return None  # An earlier release stored it, and it may be another tenant's.
        try:
            content = encryption.unseal(bytes(self.result or b""), self.id.bytes)
        except ResultUnreadable:
            return None
        if self.kind == "call" or content == responses.NOT_KEPT:
            return None
        return responses.load(content).for_django(self.status)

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
        permissions = [("send_outboxmessage", "Can send a waiting message now")]
        indexes = [models.Index(fields=["next_attempt_at"], name="idempotency_next_attempt")]

    def __str__(self) -> str:
        return self.task
