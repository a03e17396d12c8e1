"""Which keys a list shows, at a cost that does not grow with the table.

Each query reads a bounded number of rows through one index. The rest is done in Python: the
namespace has no index, and MySQL would not compare it, or a key, exactly.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any
from uuid import UUID

from django.contrib import admin
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.core.exceptions import BadRequest
from django.core.paginator import Paginator
from django.db import connections
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, QueryDict

from django_idempotency.admin import scopes
from django_idempotency.databases import may_hold, write_alias
from django_idempotency.formats.digests import scope_digest
from django_idempotency.identity import current_namespace, printable
from django_idempotency.models import IdempotencyKey

MOST_READ = 5000
# Few enough for "select all" to stay under DATA_UPLOAD_MAX_NUMBER_FIELDS.
MOST_SHOWN = 500

COLUMNS = ("id", "namespace", "key", "scope_digest", "created_at", "expires_at")
QUOTES = "\"'\N{LEFT DOUBLE QUOTATION MARK}\N{RIGHT DOUBLE QUOTATION MARK}"


def stored_namespace() -> str:
    return printable(current_namespace())


def aliases() -> list[str]:
    """The databases that may hold keys, the usual one first. Connects to none."""
    usual = write_alias()
    return [usual] + [
        each for each in connections if each != usual and may_hold(each, IdempotencyKey)
    ]


def all_rows(request: HttpRequest, model: Any = IdempotencyKey) -> QuerySet[Any]:
    """Those of every namespace, on the chosen database."""
    # The admin hands a list's filters on to the pages that it links to.
    filters = QueryDict(request.GET.get("_changelist_filters", "")) or request.GET
    usual, *others = aliases()
    alias = filters.get(DatabaseFilter.parameter_name) or usual
    rows: QuerySet[Any] = model.objects.using(alias)
    if alias == usual:
        return rows
    if alias not in others:
        raise Http404("That database holds no idempotency keys.")
    has_table = model._meta.db_table in connections[alias].introspection.table_names()
    return rows if has_table else rows.none()


def scope_models(request: HttpRequest) -> list[Any]:
    """The models that the latest keys have for a scope."""
    if "idempotency_scope_models" not in (known := vars(request)):
        latest = all_rows(request).order_by("-created_at").values_list("scope", flat=True)
        known["idempotency_scope_models"] = scopes.models_of(latest[:MOST_READ])
    return list(known["idempotency_scope_models"])


def find(request: HttpRequest, term: str) -> list[UUID]:
    """The ids to list. Sets ``request.idempotency_list_is_cut`` if there may be more."""
    keys, namespace = all_rows(request), stored_namespace()
    if ticked := _ticked(request):  # By now, newer keys may have pushed them off the list.
        keys = keys.filter(id__in=ticked)
    only_halfway = request.GET.get(HalfwayFilter.parameter_name) == "halfway"
    newest = keys.filter(expires_at=None) if only_halfway else keys.order_by("-created_at")
    texts, digests = {term, term.strip(), bare := term.strip().strip(QUOTES)}, set()
    if term:
        models = scope_models(request)
        digests = _digests(texts | {f"{model._meta.label_lower}:{bare}" for model in models})
        batches = [_read(keys.filter(key__in=texts)), _read(keys.filter(scope_digest__in=digests))]
        if bare and not any(batches):  # Last, because it scans the project's own tables.
            digests = _digests(scopes.named(bare, models, keys.db))
            batches = [_read(keys.filter(scope_digest__in=digests))]
    else:
        batches = [_read(newest)]
    is_cut = any(len(batch) == MOST_READ for batch in batches)
    if term and is_cut:  # Those indexes know no order, and the latest keys matter most.
        batches.append(_read(newest))
    rows = {
        row
        for batch in batches
        for row in batch
        if row.namespace == namespace
        and (not term or row.key in texts or row.scope_digest in digests)
        and not (only_halfway and row.expires_at)
    }
    vars(request)["idempotency_list_is_cut"] = is_cut or len(rows) > MOST_SHOWN
    ordered = sorted(rows, key=lambda row: (row.created_at, row.id))
    return [row.id for row in ordered[-MOST_SHOWN:]]


def _digests(texts: set[str]) -> set[UUID]:
    return {scope_digest(current_namespace(), text) for text in texts}


def _read(keys: QuerySet[IdempotencyKey]) -> list[Any]:
    return list(keys.values_list(*COLUMNS, named=True)[:MOST_READ])


def _ticked(request: HttpRequest) -> list[UUID]:
    if request.POST.get("select_across") == "1":
        return []
    try:
        return list(map(UUID, request.POST.getlist(ACTION_CHECKBOX_NAME)))
    except ValueError as error:
        raise BadRequest("A selected id is not a UUID.") from error


class ShortListPaginator(Paginator):  # type: ignore[type-arg]
    @cached_property
    def count(self) -> int:
        keys: Any = self.object_list
        return len(keys.order_by().values_list("id"))


class Choice(admin.SimpleListFilter):
    """Only offers a choice, which ``all_rows`` or ``find`` acts on."""

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset


class HalfwayFilter(Choice):
    title = "state"
    parameter_name: str = "state"

    def lookups(self, request: HttpRequest, model_admin: object) -> list[tuple[str, str]]:
        return [("halfway", "Halfway")]


class DatabaseFilter(Choice):
    title = "database"
    parameter_name: str = "database"

    def lookups(self, request: HttpRequest, model_admin: object) -> list[tuple[str, str]]:
        return [(alias, alias) for alias in aliases()[1:]]

    def choices(self, changelist: Any) -> Iterator[Any]:
        unfiltered, *others = super().choices(changelist)
        yield unfiltered | {"display": write_alias()}
        yield from others
