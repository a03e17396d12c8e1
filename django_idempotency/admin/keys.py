"""The keys, for answering "what happened to this one?"."""

from functools import wraps
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.templatetags.admin_urls import add_preserved_filters
from django.contrib.admin.utils import display_for_value, unquote
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import reverse
from django.utils import timezone

from django_idempotency.admin import listing, previews, scopes
from django_idempotency.admin.actions import ABANDON, DELETE, confirm_or_apply
from django_idempotency.admin.base import ReadOnlyAdmin
from django_idempotency.databases.answers import END_OF_TIME
from django_idempotency.formats import fingerprints
from django_idempotency.models import IdempotencyKey


@admin.register(IdempotencyKey)
class IdempotencyKeyAdmin(ReadOnlyAdmin):
    """Finds keys by their exact text, or by their scope, within the current namespace."""

    list_display = ("key", "owner", "state", "endpoint", "status", "created_at")
    list_filter = (listing.DatabaseFilter, listing.HalfwayFilter)
    ordering = ("-created_at",)
    paginator = listing.ShortListPaginator
    search_fields = ("key", "scope")
    actions = ("delete_selected", "abandon")
    fields = (
        "key",
        "owner",
        "kind",
        "state",
        "endpoint",
        "status",
        "created_at",
        "completed_at",
        "expires",
        "steps_finished",
    )
    readonly_fields = ("owner", "state", "expires", "steps_finished", "stored_result")

    def has_abandon_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("django_idempotency.abandon_idempotencykey")

    def get_queryset(self, request: HttpRequest) -> QuerySet[IdempotencyKey]:
        return super().get_queryset(request).defer("result", "steps")

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        changelist: Any = super().get_changelist_instance(request)
        keys = changelist.result_list
        names = scopes.names((key.scope for key in keys), keys.db)
        for key in keys:
            key.scope_names = names  # One query for the page, and not one for each row.
        kinds = " or ".join(
            str(model._meta.verbose_name) for model in listing.scope_models(request)
        )
        hint = f"the name or id of its {kinds}" if kinds else "its exact scope"
        changelist.search_help_text = f"An exact key, or {hint}."
        return changelist

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[IdempotencyKey], search_term: str
    ) -> tuple[QuerySet[IdempotencyKey], bool]:
        return queryset.filter(pk__in=listing.find(request, search_term)), False

    def get_fields(self, request: HttpRequest, obj: IdempotencyKey | None = None) -> Any:
        may_read = request.user.has_perm("django_idempotency.view_stored_result")
        return (*self.fields, "stored_result") if may_read else self.fields

    # Under Django's name for it, by which projects leave it out of the audit.
    @wraps(admin.ModelAdmin.delete_view)
    def delete_view(self, request: HttpRequest, object_id: str, extra_context: Any = None) -> Any:
        key = self.get_object(request, unquote(object_id))
        if not self.has_delete_permission(request, key):
            raise PermissionDenied
        if key is None:
            self.message_user(request, "That key is not there any more.", messages.WARNING)
        elif page := confirm_or_apply(self, request, [key], DELETE):
            return page
        filters: Any = {"preserved_filters": self.get_preserved_filters(request), "opts": self.opts}
        url = reverse(
            "admin:django_idempotency_idempotencykey_changelist", current_app=self.admin_site.name
        )
        return HttpResponseRedirect(add_preserved_filters(filters, url))

    @admin.action(description="Delete selected idempotency keys", permissions=["delete"])
    def delete_selected(self, request: HttpRequest, keys: QuerySet[Any]) -> HttpResponse | None:
        chosen = list(keys.defer(None).defer("result"))
        if not all(self.has_delete_permission(request, key) for key in chosen):
            raise PermissionDenied
        return confirm_or_apply(self, request, chosen, DELETE)

    @admin.action(description="Close selected halfway keys as abandoned", permissions=["abandon"])
    def abandon(self, request: HttpRequest, keys: QuerySet[Any]) -> HttpResponse | None:
        halfway = list(keys.filter(expires_at=None).defer(None))
        if halfway or request.POST.get("post"):
            return confirm_or_apply(self, request, halfway, ABANDON)
        self.message_user(request, "None of those keys is halfway.", messages.WARNING)
        return None

    @admin.display(description="Scope")
    def owner(self, key: IdempotencyKey) -> str:
        names = vars(key).get("scope_names")
        if names is None:
            names = scopes.names([key.scope], str(key._state.db))
        return f"{names[key.scope]} ({key.scope})" if key.scope in names else key.scope

    @admin.display(description="State")
    def state(self, key: IdempotencyKey) -> str:
        fingerprint = bytes(key.fingerprint or b"")
        if key.expires_at is None:
            return "Recovering" if fingerprints.is_recovering(fingerprint) else "Halfway"
        if key.expires_at <= timezone.now():
            return "Expired"
        if fingerprint == fingerprints.ABANDONED:
            return "Abandoned"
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
