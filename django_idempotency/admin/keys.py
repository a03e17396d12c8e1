"""The keys, for answering "what happened to this one?"."""

from datetime import datetime
from functools import wraps
from typing import Any
from uuid import UUID

from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.utils import display_for_value, unquote
from django.contrib.admin.views.main import PAGE_VAR, ChangeList
from django.http import HttpRequest
from django.shortcuts import redirect

from django_idempotency.admin import actions, previews, search
from django_idempotency.admin.base import DatabaseFilter, ReadOnlyAdmin, exactly
from django_idempotency.databases.answers import END_OF_TIME
from django_idempotency.formats.fingerprints import ABANDONED
from django_idempotency.identity import current_namespace, printable, released_namespace
from django_idempotency.models import IdempotencyKey


class StateFilter(admin.SimpleListFilter):
    title = parameter_name = "state"

    def lookups(self, request: HttpRequest, model_admin: object) -> list[tuple[str, str]]:
        return [("halfway", "Halfway"), ("abandoned", "Abandoned")]

    def queryset(self, request: HttpRequest, keys: Any) -> Any:
        chosen = {"halfway": keys.halfway(), "abandoned": keys.filter(fingerprint=ABANDONED)}
        return chosen.get(self.value() or "")


class KeyList(ChangeList):
    """A page is named by the key before it, so nothing is counted and new keys do not shift it."""

    def get_results(self, request: HttpRequest) -> None:
        keys, size = self.queryset, self.list_per_page
        if place := request.GET.get(PAGE_VAR):
            try:
                time, last = datetime.fromisoformat(place[32:]), UUID(place[:32])
            except ValueError as error:
                raise IncorrectLookupParameters from error
            keys = keys.filter(created_at__lte=time).exclude(created_at=time, id__gte=last)
        page = list(keys.values_list("id", "created_at")[: size + 1])
        if len(page) > size:
            last, time = page[-2]
            self.older_url = self.get_query_string({PAGE_VAR: last.hex + time.isoformat()})
        self.queryset = self.root_queryset.filter(id__in=dict(page[:size])).defer("result")
        super().get_results(request)
        labels = search.labels((key.scope for key in self.result_list), keys.db)
        for key in self.result_list:
            key.labels = labels  # One query for the page, and not one for each row.


@admin.register(IdempotencyKey)
class IdempotencyKeyAdmin(ReadOnlyAdmin):
    list_display = ("key", "owner", "condition", "endpoint", "status", "created_at")
    list_filter = (DatabaseFilter, StateFilter)
    ordering = ("-created_at", "-id")
    search_fields = ("key", "scope")
    search_help_text = "An exact key, a scope (or its name or id), or a scope and a key."
    actions = (actions.RECOVER, actions.ABANDON, actions.DELETE)
    fields = readonly_fields = (*list_display, "kind", "completed_at", "expires")

    def has_recover_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("django_idempotency.recover_idempotencykey")

    def has_abandon_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("django_idempotency.abandon_idempotencykey")

    def get_queryset(self, request: HttpRequest) -> Any:
        keys = super().get_queryset(request)
        namespaces = map(printable, {current_namespace(), released_namespace()})
        return keys.filter(exactly(keys, "namespace", *namespaces))

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[KeyList]:
        return KeyList

    def get_search_results(self, request: HttpRequest, keys: Any, term: str) -> tuple[Any, bool]:
        return search.search(request, keys, term), False

    def render_change_form(self, request: HttpRequest, context: Any, *args: Any, **kw: Any) -> Any:
        key = context["original"]
        context.update(offered=search.is_own(key) and actions.offered(key), database=key._state.db)
        if search.is_own(key) and request.user.has_perm("django_idempotency.view_stored_result"):
            context.update(result=previews.result(key), steps=previews.steps(key, self.admin_site))
        return super().render_change_form(request, context, *args, **kw)

    # Under Django's name for it, by which projects leave it out of the audit.
    @wraps(admin.ModelAdmin.delete_view)
    def delete_view(self, request: HttpRequest, object_id: str, extra_context: Any = None) -> Any:
        if not (key := self.get_object(request, unquote(object_id))):
            return super().delete_view(request, object_id)  # It says that the key is gone.
        page = actions.DELETE(self, request, self.get_queryset(request).filter(id=key.id))
        return page or redirect(f"../../?database={key._state.db}")

    @admin.display(description="Scope")
    def owner(self, key: Any) -> Any:
        if key.namespace != printable(current_namespace()):
            return f"{key.scope} of an unknown tenant"
        labels = key.labels if hasattr(key, "labels") else search.labels([key.scope], key._state.db)
        return labels.get(key.scope, key.scope)

    @admin.display(description="State")
    def condition(self, key: IdempotencyKey) -> str:
        if key.state == "abandoned" and key.abandoned_by:
            return f"Abandoned by {'a person' if key.abandoned_by == 'person' else 'recovery'}"
        return key.state.capitalize() + (" (a copy, for a retry)" if key.copy_of else "")

    @admin.display(description="Expires at")
    def expires(self, key: IdempotencyKey) -> str:
        if key.expires_at and key.expires_at.year == END_OF_TIME.year:
            return "Never"
        return display_for_value(key.expires_at, "Not before it finishes")
