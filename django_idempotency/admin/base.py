"""What both lists share: they are read-only, and show one namespace on one database."""

from typing import TYPE_CHECKING, Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from django_idempotency.admin import listing

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Any]
else:
    ModelAdmin = admin.ModelAdmin


class ReadOnlyAdmin(ModelAdmin):
    sortable_by = ()
    show_facets = admin.ShowFacets.NEVER
    show_full_result_count = False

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

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return listing.all_rows(request, self.model).filter(namespace=listing.stored_namespace())

    def get_object(self, request: HttpRequest, object_id: str, from_field: Any = None) -> Any:
        row = super().get_object(request, object_id, from_field)
        # MySQL takes "Acme" and "acme" for one namespace.
        return row if row and row.namespace == listing.stored_namespace() else None

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        obj.delete(using=obj._state.db)  # A router would name the usual database.
