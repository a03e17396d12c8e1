"""Scopes that are model instances, by the names that people know them by."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from django.apps import apps
from django.core.exceptions import ValidationError
from django.db import DatabaseError, router, transaction
from django.db.models import CharField, Model, Q, QuerySet, TextField

from django_idempotency.identity import Scope

MOST_CANDIDATES = 200


def models_of(scopes: Iterable[str]) -> dict[type[Model], list[str]]:
    """The primary keys that these scopes name, by model."""
    found = defaultdict(list)
    for label, _, pk in (scope.partition(":") for scope in sorted(set(scopes))):
        with suppress(LookupError, ValueError):  # It is plain text.
            found[apps.get_model(label)].append(pk)
    return found


def names(scopes: Iterable[str], alias: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for model, pks in models_of(scopes).items():
        with suppress(ValidationError, ValueError):  # It only looks like an instance.
            found |= _names(model._base_manager.filter(pk__in=pks), alias)
    return found


def named(term: str, models: Iterable[type[Model]], alias: str) -> set[str]:
    """The scopes whose name contains the term. A name is ``str()``, so SQL can only narrow it."""
    found = set()
    for model in models:
        texts = [
            f.name for f in model._meta.concrete_fields if isinstance(f, CharField | TextField)
        ]
        words = [
            Q(*((f"{name}__icontains", word) for name in texts), _connector=Q.OR)
            for word in re.findall(r"\w+", term)[:10]
        ]
        candidates = _names(model._base_manager.filter(*words)[:MOST_CANDIDATES], alias)
        found |= {scope for scope, name in candidates.items() if term.casefold() in name.casefold()}
    return found


def _names(instances: QuerySet[Any], alias: str) -> dict[str, str]:
    """A company may be in its keys' database, or in the usual one."""
    found: dict[str, str] = {}
    for database in dict.fromkeys([router.db_for_write(instances.model), alias]):
        # This database or schema may not have the table.
        with suppress(DatabaseError), transaction.atomic(using=database):
            found |= {Scope.of(each).text: str(each) for each in instances.using(database)}
    return found
