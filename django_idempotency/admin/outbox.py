"""The messages that are waiting. Their arguments are never shown."""

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.timesince import timesince

from django_idempotency.admin.base import ReadOnlyAdmin
from django_idempotency.admin.listing import DatabaseFilter
from django_idempotency.models import OutboxMessage


@admin.register(OutboxMessage)
class OutboxMessageAdmin(ReadOnlyAdmin):
    list_display = ("task", "age", "attempts", "last_error", "next_attempt_at")
    list_filter = (DatabaseFilter,)
    ordering = ("created_at",)
    fields = ("id", "task", "queue", "created_at", "attempts", "last_error", "next_attempt_at")

    def get_queryset(self, request: HttpRequest) -> QuerySet[OutboxMessage]:
        return super().get_queryset(request).defer("payload")

    @admin.display(description="Age")
    def age(self, message: OutboxMessage) -> str:
        return timesince(message.created_at)
