"""Guarding a function call: what ``once`` and ``IdempotentTask`` share."""

from collections.abc import Callable, Mapping
from inspect import BoundArguments, Parameter, signature
from typing import Any, TypeVar
from weakref import WeakSet

from django.core.exceptions import ImproperlyConfigured

from django_idempotency.calls.templates import compile_template
from django_idempotency.core import claim, reports
from django_idempotency.core.hold import Hold
from django_idempotency.core.outcomes import Result
from django_idempotency.databases import write_alias
from django_idempotency.exceptions import KeyInvalid
from django_idempotency.formats import arguments, results
from django_idempotency.identity import NO_SCOPE, Claim, Scope, clean_key, identify
from django_idempotency.options import CallOptions, clean, defaults, get_settings
from django_idempotency.steps import operation_of

T = TypeVar("T")

# The functions and tasks that declare a recovery handler.
RECOVERABLE: WeakSet["GuardedCall"] = WeakSet()


class GuardedCall:
    def __init__(self, function: Callable[..., Any], name: str, given: object) -> None:
        claim.refuse_generator(function, name)
        self.options = clean(given, f"The idempotency of {name}", CallOptions)
        self.name: str = self.options.get("name") or name
        self.signature = signature(function)
        self.templates = {
            option: compile_template(value, option, self.signature, name)
            for option in ("key", "scope", "database")
            if (value := self.options.get(option)) is not None
            and (option != "database" or callable(value))
        }
        self.ignored = self.options.get("ignore_args", frozenset())
        parameters = self.signature.parameters
        takes_any = any(each.kind is Parameter.VAR_KEYWORD for each in parameters.values())
        if not takes_any and (unknown := self.ignored - parameters.keys()):
            raise ImproperlyConfigured(
                f"The ignore_args of {name} has {min(unknown)!r}, which is not one of its "
                f"arguments ({', '.join(parameters)})."
            )
        if self.options.get("recover"):
            RECOVERABLE.add(self)

    def run(
        self,
        call: Callable[[], T],
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        default_key: str | None = None,
        fingerprint: bytes | None = None,
        on_replay: Callable[[], object] = lambda: None,
    ) -> T:
        bound = self._bind(args, kwargs)
        # Before the work, which may change its arguments.
        fingerprint = fingerprint or arguments.fingerprint(self.name, bound, self.ignored)
        request = self._claim(bound, default_key, fingerprint)

        def work(hold: Hold) -> tuple[T, Result]:
            with operation_of(hold):
                value = call()
            return value, Result(results.dump(value, request.database))

        def replay(result: Result) -> T:
            value: T = results.load(result.content, request.database)
            on_replay()
            return value

        return claim.run(request, work, replay)[0]

    def fingerprint(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bytes:
        return arguments.fingerprint(self.name, self._bind(args, kwargs), self.ignored)

    def _bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> BoundArguments:
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return bound

    def _claim(self, bound: BoundArguments, key: object, fingerprint: bytes) -> Claim:
        templates = self.templates
        try:
            key = clean_key(templates["key"](bound) if "key" in templates else key, "this call")
            scope = Scope.of(templates["scope"](bound)) if "scope" in templates else NO_SCOPE
        except KeyInvalid as error:
            reports.refused(identify("call", NO_SCOPE, "", self.name), error)
            error.add_note(f"In {self.name!r}.")  # Not in its detail, which a client may be shown.
            raise
        options = defaults(CallOptions).replace(retention=get_settings().options.retention)
        identity = identify("call", scope, key, self.name)
        return Claim(identity, self._database(bound), options.replace(**self.options), fingerprint)

    def _database(self, bound: BoundArguments) -> str:
        if "database" in self.templates:
            alias: str = self.templates["database"](bound)
            return alias
        database = self.options.get("database", get_settings().options.database)
        if callable(database):
            raise ImproperlyConfigured(
                f"The DATABASE setting needs a request, and {self.name} has none. Give it a "
                "database option: an alias, or a callable of its arguments."
            )
        return database or write_alias()
