"""Options: their defaults, their validation, and the DJANGO_IDEMPOTENCY setting."""

from __future__ import annotations

import base64
import re
from collections.abc import Callable, Collection, Mapping
from datetime import timedelta
from functools import cache
from typing import Any, NamedTuple, TypedDict

from asgiref.sync import iscoroutinefunction
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.http import HttpResponseBase
from django.utils.module_loading import import_string

#: A ``retention`` that never ends.
FOREVER = timedelta.max

# Longer than the 30 days for which senders let a person redeliver a webhook.
EVENT_RETENTION = timedelta(days=35)

DOTTED_PATH = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)+")


class Options(NamedTuple):
    header: str | None = "Idempotency-Key"
    body_field: str | None = None
    key: Callable[..., Any] | None = None
    required: bool = False
    methods: frozenset[str] = frozenset({"POST", "PUT", "PATCH", "DELETE"})
    scope: Callable[..., Any] | None = None
    authorize_replay: Callable[..., Any] | None = None
    retention: timedelta = timedelta(days=7)
    wait: timedelta = timedelta(0)
    database: str | Callable[..., Any] | None = None
    ignore_fields: frozenset[str] = frozenset()
    compare_headers: frozenset[str] = frozenset()
    rollback_statuses: frozenset[int] = frozenset({401, 408, 425, 429, *range(500, 600)})
    commit_client_errors: bool = False
    reuse_status: int = 422
    replay_status: int | None = None
    error_response: Callable[..., Any] | None = None
    max_response_bytes: int = 10 * 1024 * 1024
    resumable: bool = False


class ViewOptions(TypedDict, total=False):
    """The options as a user gives them, for type checkers."""

    header: str | None
    body_field: str | None
    key: str | Callable[[Any], object] | None
    required: bool
    methods: Collection[str]
    scope: str | Callable[[Any], object] | None
    authorize_replay: str | Callable[[Any], object] | None
    retention: timedelta | float
    wait: timedelta | float
    database: str | Callable[[Any], str] | None
    ignore_fields: Collection[str]
    compare_headers: Collection[str]
    rollback_statuses: Collection[int]
    commit_client_errors: bool
    reuse_status: int
    replay_status: int | None
    error_response: str | Callable[[Any, Any], HttpResponseBase] | None
    max_response_bytes: int
    resumable: bool


class Settings(NamedTuple):
    options: Options
    namespace: str | Callable[[], Any] = ""
    encryption_keys: tuple[bytes, ...] = ()


class Dotted(NamedTuple):
    """A callable given by its path. It is imported on use, when models can be."""

    path: str

    def load(self) -> Callable[..., Any]:
        try:
            found: Callable[..., Any] = import_string(self.path)
        except ImportError as error:
            raise ImproperlyConfigured(
                f"{self.path!r} is taken for the path of a callable, and cannot be imported: "
                f"{error}. If it is plain text, write it without dots, or give it by a lambda."
            ) from error
        if not callable(found) or iscoroutinefunction(found):
            raise ImproperlyConfigured(f"{self.path!r} must be the path of a sync callable.")
        return found

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.load()(*args, **kwargs)


class Rule(NamedTuple):
    """What an option must be, and a function that gives its clean form or raises."""

    expected: str
    clean: Callable[[Any], Any]

    def or_none(self) -> Rule:
        return Rule(f"{self.expected}, or None", lambda v: None if v is None else self.clean(v))

    def many(self) -> Rule:
        def clean(values: Any) -> frozenset[Any]:
            items = _only(values, isinstance(values, Collection) and not isinstance(values, str))
            return frozenset(map(self.clean, items))

        return Rule(f"a list, each item {self.expected}", clean)


def _only(value: Any, condition: object) -> Any:
    if not condition:
        raise ValueError
    return value


def _callable(value: Any) -> Any:
    if isinstance(value, str) and DOTTED_PATH.fullmatch(value):
        return Dotted(value)
    return _only(value, callable(value) and not iscoroutinefunction(value))


def _text_or_callable(value: Any) -> Any:
    plain = isinstance(value, str) and not DOTTED_PATH.fullmatch(value)
    return value if plain else _callable(value)


def _duration(value: Any) -> timedelta:
    if not isinstance(value, timedelta):
        value = timedelta(seconds=_only(value, not isinstance(value, bool)))
    duration: timedelta = _only(value, value >= timedelta(0))
    return duration


def _status(lowest: int, highest: int) -> Rule:
    return Rule(
        f"a status from {lowest} to {highest}",
        lambda v: int(_only(v, isinstance(v, int) and lowest <= v <= highest)),
    )


def _encryption_keys(values: Any) -> tuple[bytes, ...]:
    keys = [
        base64.b64decode(value, altchars=b"-_", validate=True)
        for value in _only(values, isinstance(values, list | tuple))
    ]
    return tuple(_only(key, len(key) == 32) for key in keys)


TEXT = Rule("a name", lambda v: _only(v, isinstance(v, str) and v))
FLAG = Rule("True or False", lambda v: _only(v, isinstance(v, bool)))
CALLABLE = Rule("a sync callable or its dotted path", _callable)
TEXT_OR_CALLABLE = Rule("a string, a sync callable or its dotted path", _text_or_callable)
METHOD = Rule("an HTTP method", lambda v: _only(v, re.fullmatch("[A-Za-z]+", v)).upper())
HEADER = Rule("a header name", lambda v: _only(v, re.fullmatch("[A-Za-z0-9-]+", v)))

RULES = {
    "header": HEADER.or_none(),
    "body_field": TEXT.or_none(),
    "key": CALLABLE.or_none(),
    "required": FLAG,
    "methods": METHOD.many(),
    "scope": CALLABLE.or_none(),
    "authorize_replay": CALLABLE.or_none(),
    "retention": Rule(
        "a positive timedelta or number of seconds, or FOREVER", lambda v: _duration(_only(v, v))
    ),
    "wait": Rule("a timedelta or number of seconds, not negative", _duration),
    "database": TEXT_OR_CALLABLE.or_none(),
    "ignore_fields": TEXT.many(),
    "compare_headers": HEADER.many(),
    "rollback_statuses": _status(100, 599).many(),
    "commit_client_errors": FLAG,
    "reuse_status": _status(400, 499),
    "replay_status": _status(200, 299).or_none(),
    "error_response": CALLABLE.or_none(),
    "max_response_bytes": Rule("a number of bytes", lambda v: _only(v, type(v) is int and v >= 0)),
    "resumable": FLAG,
}
SETTING_RULES = {name.upper(): rule for name, rule in RULES.items()} | {
    "NAMESPACE": TEXT_OR_CALLABLE,
    "ENCRYPTION_KEYS": Rule("a list of keys, each 32 bytes in URL-safe base64", _encryption_keys),
}


def clean(given: object, where: str, rules: Mapping[str, Rule] = RULES) -> dict[str, Any]:
    """Validate the options given in one place, and return them in their clean form."""
    if not isinstance(given, Mapping):
        raise ImproperlyConfigured(f"{where} must be a dict of options.")
    cleaned = {}
    for name, value in given.items():
        if name not in rules:
            raise ImproperlyConfigured(
                f"{where} has an unknown option, {name!r}. Choose from: {', '.join(rules)}."
            )
        try:
            cleaned[name] = rules[name].clean(value)
        except (ValueError, TypeError, OverflowError):
            # The value stays out of the message: it may be an encryption key.
            raise ImproperlyConfigured(f"{where}: {name} must be {rules[name].expected}.") from None
    return cleaned


def describe_retention(retention: timedelta) -> str:
    if retention == FOREVER:
        return "forever"
    seconds = retention.total_seconds()
    units = {"day": 86400, "hour": 3600, "minute": 60}
    unit = next((name for name, size in units.items() if seconds % size == 0), "second")
    count = seconds / units.get(unit, 1)
    return f"{count:.12g} {unit}{'' if count == 1 else 's'}"


@cache
def get_settings() -> Settings:
    given = clean(getattr(settings, "DJANGO_IDEMPOTENCY", {}), "DJANGO_IDEMPOTENCY", SETTING_RULES)
    values = {name.lower(): value for name, value in given.items()}
    options = Options(**{name: values.pop(name) for name in RULES if name in values})
    return Settings(options, **values)


@receiver(setting_changed)
def _forget_settings(*, setting: str, **kwargs: object) -> None:
    if setting == "DJANGO_IDEMPOTENCY":
        get_settings.cache_clear()
