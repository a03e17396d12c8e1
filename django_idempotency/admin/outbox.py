"""The messages that are waiting. Their arguments are never shown."""

from contextlib import suppress
from datetime import timedelta
from typing import Any

from django.contrib import admin, messages
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils import timezone
from django.utils.timesince import timesince

from django_idempotency.admin.base import DatabaseFilter, ReadOnlyAdmin, exactly
from django_idempotency.exceptions import ResultUnreadable
from django_idempotency.formats.encryption import unseal
from django_idempotency.identity import current_namespace, printable, released_namespace
from django_idempotency.models import OutboxMessage
from django_idempotency.outbox.relay import send_now

OVERDUE = timedelta(minutes=2)  # The upkeep should have come by twice.
NEVER_RUNS = "{}, task id {}. It will never run, although its operation has committed."


@admin.register(OutboxMessage)
class OutboxMessageAdmin(ReadOnlyAdmin):
    list_display = ("task", "state", "attempts", "last_error", "next_attempt_at")
    list_filter = (DatabaseFilter,)
    ordering = ("created_at",)
    actions = ("send",)
    readonly_fields = ("task_id", "state")
    fields = ("id", "task", "task_id", "queue", "created_at", *list_display[1:])

    def has_send_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("django_idempotency.send_outboxmessage")

    def get_queryset(self, request: HttpRequest) -> QuerySet[OutboxMessage]:
        rows, namespace = super().get_queryset(request), current_namespace()
        # Under django-tenants, an earlier release named the tenant only in the schema column.
        earlier = Q(namespace="", schema=namespace) if released_namespace() != namespace else Q()
        return rows.filter(exactly(rows, "namespace", printable(namespace)) | earlier)

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        _, *rest = super().get_deleted_objects(objs, request)
        return [NEVER_RUNS.format(each.task, self.task_id(each)) for each in objs], *rest

    @admin.action(description="Send now", permissions=["send"])
    def send(self, request: HttpRequest, chosen: QuerySet[OutboxMessage]) -> None:
        sent, left = send_now(chosen), chosen.count()
        text = f"Sent {sent} message(s)." + (f" {left} still wait: see why below." if left else "")
        self.message_user(request, text, messages.WARNING if left else messages.SUCCESS)

    @admin.display(description="State")
    def state(self, message: OutboxMessage) -> str:
        age, long_ago = timesince(message.created_at), timezone.now() - OVERDUE
        if message.next_attempt_at < long_ago:
            return f"Overdue: waiting for {age}, and nothing is sending it"
        return f"Overdue: waiting for {age}" if message.created_at < long_ago else "Waiting"

    @admin.display(description="Task id")
    def task_id(self, message: OutboxMessage) -> str:
        if not message.queue.startswith("celery"):
            return "not yet given"  # A django.tasks back end makes one up as it takes the task.
        with suppress(ImportError, ResultUnreadable, LookupError, TypeError, ValueError):
            from django_idempotency.formats import messages as stored  # Celery is optional.

            payload = unseal(bytes(message.payload), message.id.bytes)
            if message.queue == stored.CALL:
                return str(stored.load_call(payload)[2]["options"]["task_id"])
            return str(stored.load(payload).options["correlation_id"])
        return "unknown"
