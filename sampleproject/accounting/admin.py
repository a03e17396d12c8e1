"""The books can be read in the admin, but change only through the code that keeps them sound."""

from django.contrib import admin
from django.http import HttpRequest

from accounting.models import (
    Charge,
    Invoice,
    JournalEntry,
    Order,
    Payout,
    Posting,
    Receipt,
    SettlementBatch,
)


class ReadOnly:
    def has_add_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False


class PostingInline(ReadOnly, admin.TabularInline):  # type: ignore[type-arg]
    model = Posting


@admin.register(Charge, Invoice, Order, Payout, Receipt, SettlementBatch)
class RecordAdmin(ReadOnly, admin.ModelAdmin):  # type: ignore[type-arg]
    list_display = ["__str__", "company", "created_at"]

    def get_fields(self, request: HttpRequest, obj: object = None) -> list[str]:  # type: ignore[override]
        return [field.name for field in self.opts.fields]


@admin.register(JournalEntry)
class JournalEntryAdmin(RecordAdmin):
    inlines = [PostingInline]
