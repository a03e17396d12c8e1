"""A read-only admin, for answering "what happened to this key?"."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from django.contrib import admin
from django.contrib.admin.utils import display_for_value
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils import timezone

from django_idempotency.admin import listing, previews
from django_idempotency.databases.answers import END_OF_TIME
from django_idempotency.models import IdempotencyKey

__all__ = ["IdempotencyKeyAdmin"]

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[IdempotencyKey]
else:
    ModelAdmin = admin.ModelAdmin


@admin.register(IdempotencyKey)
class IdempotencyKeyAdmin(ModelAdmin):
    """Finds keys by their exact text or scope, within the current namespace."""

    list_display = ("key", "scope", "state", "endpoint", "status", "created_at")
    list_filter = (listing.DatabaseFilter, listing.HalfwayFilter)
    ordering = ("-expires_at",)
    sortable_by = ()
    paginator = listing.ShortListPaginator
    show_facets = admin.ShowFacets.NEVER
    show_full_result_count = False
    search_fields = ("key", "scope")
    search_help_text = "An exact key, or an exact scope such as auth.user:7."
    fields = (
        "key",
        "scope",
        "kind",
        "state",
        "endpoint",
        "status",
        "created_at",
        "completed_at",
        "expires",
        "steps_finished",
    )
    readonly_fields = ("state", "expires", "steps_finished", "stored_result")

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        # Django allows any lookup on a model's own fields, and ?result__gt= would read bodies.
        return lookup in (
            listing.DatabaseFilter.parameter_name,
            listing.HalfwayFilter.parameter_name,
        )

    def get_queryset(self, request: HttpRequest) -> QuerySet[IdempotencyKey]:
        keys = listing.all_keys(request).filter(namespace=listing.stored_namespace())
        return keys.defer("result", "steps")

    def get_object(
        self, request: HttpRequest, object_id: str, from_field: str | None = None
    ) -> IdempotencyKey | None:
        key = super().get_object(request, object_id, from_field)
        # MySQL takes "Acme" and "acme" for one namespace.
        return key if key and key.namespace == listing.stored_namespace() else None

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[IdempotencyKey], search_term: str
    ) -> tuple[QuerySet[IdempotencyKey], bool]:
        return queryset.filter(pk__in=listing.find(request, search_term)), False

    def get_fields(self, request: HttpRequest, obj: IdempotencyKey | None = None) -> Any:
        may_read = request.user.has_perm("django_idempotency.view_stored_result")
        return (*self.fields, "stored_result") if may_read else self.fields

    def get_deleted_objects(self, objs: Iterable[IdempotencyKey], request: HttpRequest) -> Any:
        # Nothing refers to a key, but two may have the same text: say whose each is.
        keys = list(objs)
        names = [
            f"{key} ({key.scope or 'no scope'}; {key.endpoint}; {self.state(key)})" for key in keys
        ]
        allowed = all(self.has_delete_permission(request, key) for key in keys)
        lacking = set() if allowed else {self.opts.verbose_name}
        return names, {self.opts.verbose_name_plural: len(keys)}, lacking, []

    def delete_model(self, request: HttpRequest, obj: IdempotencyKey) -> None:
        obj.delete(using=obj._state.db)  # A router would name the usual database.

    @admin.display(description="State")
    def state(self, key: IdempotencyKey) -> str:
        if key.expires_at is None:
            return "Halfway"
        if key.expires_at <= timezone.now():
            return "Expired"
        # Only the row's lock could tell which, and taking it would turn a request away.
        return "Finished" if key.completed_at else "Running or failed"

    @admin.display(description="Expires at")
    def expires(self, key: IdempotencyKey) -> str:
        if key.expires_at is None:
            return "Not before it finishes"
        if key.expires_at.year == END_OF_TIME.year:
            return "Never"
        return display_for_value(key.expires_at, "-")

    @admin.display(description="Finished steps")
    def steps_finished(self, key: IdempotencyKey) -> str:
        return ", ".join(key.finished_steps) or "-"

    @admin.display(description="Stored result")
    def stored_result(self, key: IdempotencyKey) -> str:
        return previews.preview(key)
