"""Finding keys by what someone pasted, and scopes by the names that people know them by."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import DatabaseError, router, transaction
from django.db.models import CharField, Model, Q, QuerySet, TextField, Value
from django.db.models.functions import Left, StrIndex
from django.http import HttpRequest

from django_idempotency.admin.base import aliases, exactly
from django_idempotency.formats.digests import scope_digest
from django_idempotency.http.scopes import is_random
from django_idempotency.identity import Scope, current_namespace, printable, released_namespace

# Spaces, the invisible characters that chat programs add, and quotes, which a log may escape.
WRAPPING = re.compile(
    r"[\s\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff\\\"'`\xab\xb4\xbb"
    r"\u2018-\u201f\u2039\u203a\u300c-\u300f\u301d-\u301f\uff02\uff07]"
)
KEY_LIKE = re.compile(r"^\d+$|[-_:]\S*\d")  # As in 8821, order-17 and payout:8821.
MOST_WORDS, MOST_CANDIDATES, RECENT_KEYS = 12, 200, 1000


def own_namespaces() -> set[str]:
    """Under django-tenants, keys of earlier releases name no tenant. The public schema has them."""
    is_public = current_namespace() == getattr(settings, "PUBLIC_SCHEMA_NAME", "public")
    return {current_namespace(), released_namespace()} if is_public else {current_namespace()}


def is_own(key: Any) -> bool:
    return key.namespace in map(printable, own_namespaces())


def search(request: HttpRequest, keys: QuerySet[Any], term: str) -> QuerySet[Any]:
    """Sets ``request.idempotency_unsearched`` to the places where it did not look."""
    if not term.strip():
        return keys.filter(exactly(keys, "namespace", *map(printable, own_namespaces())))
    has_earlier = released_namespace() not in own_namespaces()
    places = {
        "keys in other states": request.GET.get("state"),
        "keys newer than this page": request.GET.get("p"),
        "the other databases in the filter": aliases()[1:],
        "the scopes of keys that an earlier release stored with no tenant": has_earlier,
    }
    gaps = vars(request)["idempotency_unsearched"] = dict.fromkeys(filter(places.get, places))
    found = _key(keys, term) | _scope(keys, term)
    if not found or _bare(term).isdigit():  # A number may be a company's id as well as a key.
        found |= _company(keys, term, gaps)
    for space in list(re.finditer(r"\s+", term))[:MOST_WORDS]:
        before, after = term[: space.start()], term[space.end() :]
        for key, text in (_key(keys, before), after), (_key(keys, after), before):
            if key and (owner := _scope(keys, text) | _company(keys.filter(key), text, gaps)):
                found |= key & owner
    return keys.filter(found) if found else keys.none()


def _key(keys: QuerySet[Any], text: str) -> Q:
    return _if_any(keys, exactly(keys, "key", *_readings(text)))


def _scope(keys: QuerySet[Any], text: str) -> Q:
    """As it is stored, or as the list prints it: "Acme (accounts.company:7)"."""
    listed = labels(re.findall(r"\((\w+\.\w+:.+)\)$", _bare(text)), keys.db)
    same = [scope for scope in listed if _bare(listed[scope]).split() == _bare(text).split()]
    return _scopes(keys, [*filter(None, _readings(text)), *same])


def _company(keys: QuerySet[Any], text: str, gaps: dict[str, None]) -> Q:
    """The scope that is a model instance with this id, or else those with this in their name."""
    text = _bare(text)
    by_id = _scopes(keys, [f"{model._meta.label_lower}:{text}" for model in apps.get_models()])
    if by_id or not text:
        return by_id
    # No index says which models are scopes, so that takes reading every key. Where the text is
    # probably a key that is not stored, read only the newest.
    prefixes = keys.values_list(Left("scope", StrIndex("scope", Value(":"))), flat=True)
    if is_random(text) or KEY_LIKE.search(text):
        models = _models_of(prefixes.order_by("-created_at")[:RECENT_KEYS])
    else:
        models = _models_of(prefixes.order_by().distinct())
    names: dict[str, str] = {}
    for model in models:  # A name is str(), so SQL can only narrow the search.
        fields = [f.name for f in model._meta.fields if isinstance(f, CharField | TextField)]
        words = [
            Q(*((f"{name}__icontains", word) for name in fields), _connector=Q.OR)
            for word in re.findall(r"\w+", text)[:MOST_WORDS]
        ]
        names |= _names(model._base_manager.filter(*words)[:MOST_CANDIDATES], keys.db)
    if len(names) >= MOST_CANDIDATES:
        gaps["some of the many names like this one"] = None
    return _scopes(keys, [scope for scope in names if text.casefold() in names[scope].casefold()])


def _scopes(keys: QuerySet[Any], texts: list[str]) -> Q:
    digests = {scope_digest(namespace, text) for namespace in own_namespaces() for text in texts}
    return _if_any(keys, Q(scope_digest__in=digests))


def _if_any(keys: QuerySet[Any], condition: Q) -> Q:
    """Asked for the newest keys that match when none does, a database may walk its whole table."""
    return condition if keys.filter(condition).exists() else Q()


def _readings(text: str) -> set[str]:
    """The text with less and less around it, since a key may itself begin or end with a quote."""
    start = text.find(bare := _bare(text))
    end, kept = start + len(bare), range(4)
    return {text, *(text[max(start - i, 0) : end + j] for i in kept for j in kept)}


def _bare(text: str) -> str:
    return text.strip("".join(WRAPPING.findall(text)))


def labels(scopes: Iterable[str], alias: str) -> dict[str, str]:
    """How these scopes are shown, if they are model instances. One query for each model."""
    names: dict[str, str] = {}
    for model, pks in _models_of(scopes).items():
        with suppress(ValidationError, ValueError):  # It only looks like an instance.
            names |= _names(model._base_manager.filter(pk__in=pks), alias)
    return {scope: f"{name} ({scope})" for scope, name in names.items()}


def _models_of(scopes: Iterable[str]) -> dict[type[Model], list[str]]:
    """The primary keys that these scopes name, by model."""
    found = defaultdict(list)
    for label, _, pk in (scope.partition(":") for scope in set(scopes)):
        with suppress(LookupError, ValueError):  # It is plain text.
            found[apps.get_model(label)].append(pk)
    return found


def _names(instances: QuerySet[Any], alias: str) -> dict[str, str]:
    """A company may be in its keys' database, or in the usual one."""
    found: dict[str, str] = {}
    for database in dict.fromkeys([router.db_for_write(instances.model), alias]):
        # This database or schema may not have the table.
        with suppress(DatabaseError), transaction.atomic(using=database):
            found |= {Scope.of(each).text: str(each) for each in instances.using(database)}
    return found
