"""A call's key, scope or database, made from its arguments by a format string or a callable."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time
from decimal import Decimal
from enum import Enum
from inspect import BoundArguments, Parameter, Signature, signature
from string import Formatter
from typing import Any
from uuid import UUID

from django.core.exceptions import ImproperlyConfigured
from django.db.models import Model

from django_idempotency.exceptions import KeyInvalid
from django_idempotency.options import Dotted

Template = Callable[[BoundArguments], Any]


def compile_template(given: Any, option: str, function: Signature, name: str) -> Template:
    """Check ``given`` against the function's parameters now, rather than at its first call."""
    where = f"The {option} of {name}"
    if isinstance(given, Dotted):
        return lambda arguments: _from_callable(given.load(), function, where)(arguments)
    if callable(given):
        return _from_callable(given, function, where)
    try:
        fields = [field for _, field, _, _ in Formatter().parse(given) if field is not None]
    except ValueError as error:
        raise ImproperlyConfigured(f"{where} is not a valid format string: {error}.") from None
    names = {re.split(r"[.\[]", field)[0] for field in fields}
    # A constant key would make every call one operation.
    is_constant_key = option == "key" and not names and function.parameters
    if is_constant_key or not names <= function.parameters.keys():
        choices = ", ".join(f"{{{parameter}}}" for parameter in function.parameters) or "none"
        raise ImproperlyConfigured(
            f"{where}, {given!r}, must name arguments of the function. It has: {choices}."
        )
    formatter = _StableFormatter(where)
    if option == "scope" and [given] == [f"{{{field}}}" for field in fields]:
        # The value itself, so that a model instance is the scope that it would be in a view.
        return lambda arguments: formatter.get_field(fields[0], (), arguments.arguments)[0]
    return lambda arguments: formatter.vformat(given, (), arguments.arguments)


def _from_callable(given: Callable[..., Any], function: Signature, where: str) -> Template:
    """It gets the arguments that it names or, if it has names of its own, all in order."""
    wanted = signature(given).parameters.values()
    names = [each.name for each in wanted if each.kind is not Parameter.VAR_KEYWORD]
    is_positional = any(each.kind in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL) for each in wanted)
    if not is_positional and function.parameters.keys() >= set(names):
        takes_all = len(names) < len(wanted)
        return lambda arguments: given(**_by_name(arguments, None if takes_all else names))
    order = list(function.parameters)
    is_misplaced = any(
        each.kind is each.POSITIONAL_OR_KEYWORD and order.index(each.name) != position
        for position, each in enumerate(wanted)
        if each.name in order
    )
    kinds = [each.kind for each in function.parameters.values()]
    if Parameter.VAR_POSITIONAL not in kinds and Parameter.VAR_KEYWORD not in kinds:
        keywords = [n for n, each in function.parameters.items() if each.kind is each.KEYWORD_ONLY]
        try:
            signature(given).bind(*kinds[len(keywords) :], **dict.fromkeys(keywords))
        except TypeError:
            is_misplaced = True
    if is_misplaced:
        raise ImproperlyConfigured(
            f"{where} must take the function's arguments: all of them in order, or some by their "
            f"names ({', '.join(order)})."
        )
    return lambda arguments: given(*arguments.args, **arguments.kwargs)


def _by_name(arguments: BoundArguments, names: list[str] | None) -> dict[str, Any]:
    if names is not None:
        return {name: arguments.arguments[name] for name in names}
    parameters = arguments.signature.parameters
    named = {
        name: value
        for name, value in arguments.arguments.items()
        if parameters[name].kind is not Parameter.VAR_KEYWORD
    }
    return named | arguments.kwargs


class _StableFormatter(Formatter):
    """Takes only values whose text is their own, and the same in every process."""

    def __init__(self, where: str) -> None:
        self.where = where

    def convert_field(self, value: Any, conversion: str | None) -> Any:
        if isinstance(value, Model):
            value = value.pk
        elif isinstance(value, Enum):
            value = value.value
        if value == "" or not isinstance(value, str | int | float | Decimal | UUID | date | time):
            shown = repr(value) if value is None or value == "" else f"a {type(value).__name__}"
            raise KeyInvalid(
                f"{self.where} cannot be made from {shown}. Use a string that is not empty, "
                "a number, a UUID, a date or a saved model instance."
            )
        return super().convert_field(value, conversion)

    def format_field(self, value: Any, format_spec: str) -> Any:
        # Equal values must give one key.
        if isinstance(value, datetime) and not format_spec and value.utcoffset() is not None:
            value = value.astimezone(UTC)
        elif isinstance(value, Decimal) and not format_spec:
            value = re.sub(r"\.0*$|(\.\d*[1-9])0+$", r"\1", str(value))
        return super().format_field(value, format_spec)
