"""What both lists share: they are read-only, and show one namespace on one database."""

from typing import Any

from django.contrib import admin
from django.db import connections, transaction
from django.db.models import Q, QuerySet
from django.http import Http404, HttpRequest, QueryDict

from django_idempotency.databases import may_hold, write_alias
from django_idempotency.models import IdempotencyKey


def exactly(rows: QuerySet[Any], field: str, *texts: str) -> Q:
    """That the field is one of these. MySQL's = alone takes "Acme" and "acme " for "acme"."""
    if connections[rows.db].vendor != "mysql":
        return Q((f"{field}__in", texts))
    lookups = "exact", "startswith", "endswith"
    each = (Q(*((f"{field}__{lookup}", text) for lookup in lookups)) for text in texts)
    return Q(*each, _connector=Q.OR)


def aliases() -> list[str]:
    """The databases that may hold keys, the usual one first. Connects to none."""
    allowed = (alias for alias in connections if may_hold(alias, IdempotencyKey))
    return list(dict.fromkeys([write_alias(), *allowed]))


class DatabaseFilter(admin.SimpleListFilter):
    title = parameter_name = "database"

    def lookups(self, request: HttpRequest, model_admin: object) -> list[tuple[str, str]]:
        return [(alias, alias) for alias in aliases()[1:]]

    def choices(self, changelist: Any) -> Any:
        (first, *others), is_usual = super().choices(changelist), self.value() not in aliases()[1:]
        return [first | {"display": write_alias(), "selected": is_usual}, *others]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset  # get_queryset() has chosen the database, as a row's page needs it too.


class ReadOnlyAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    sortable_by = ()
    show_facets = admin.ShowFacets.NEVER
    show_full_result_count = False

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        # Django allows any lookup on a model's own fields, and ?result__gt= would read bodies.
        return lookup in ("database", "state")

    def get_urls(self) -> list[Any]:
        # Recovering and sending commit as they go, which ATOMIC_REQUESTS would not allow.
        for url in (urls := super().get_urls()):
            for alias in connections:
                url.callback = transaction.non_atomic_requests(alias)(url.callback)
        return urls

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        """The rows of the chosen database. Each list narrows them to its namespace."""
        # The admin hands a list's filters on to the pages that it links to.
        filters = QueryDict(request.GET.get("_changelist_filters", "")) or request.GET
        if (alias := filters.get("database") or write_alias()) not in aliases():
            raise Http404("That database holds no idempotency keys.")
        rows, tables = super().get_queryset(request).using(alias), connections[alias].introspection
        has_table = alias == write_alias() or self.opts.db_table in tables.table_names()
        return rows if has_table else rows.none()

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        obj.delete(using=obj._state.db)  # A router would name the usual database.
