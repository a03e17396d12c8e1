"""Which arguments are the same payload, and which results come back as they went in."""

import enum
import os
import subprocess
import sys
from collections import OrderedDict
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from django.http import QueryDict

from django_idempotency import once
from django_idempotency.exceptions import KeyReused, ResultUnreadable, UnsupportedValue
from tests.factories import CompanyFactory, PaymentFactory
from tests.support.databases import url_of
from tests.testapp.api import payments
from tests.testapp.fixtures import COMMITS
from tests.testapp.models import Company, Payment

pytestmark = pytest.mark.django_db

OSLO = ZoneInfo("Europe/Oslo")
Colour = enum.Enum("Colour", "RED BLUE")
Currency = enum.StrEnum("Currency", "EUR")
CYCLE = []
CYCLE.append(CYCLE)


@dataclass
class Line:
    amount: int


def returning(value):
    @once(key="k")
    def function():
        PaymentFactory()
        return value

    return function


@once(key=lambda value: "k")
def take(value):
    return PaymentFactory().pk


RESULTS = [
    *(None, 0, False, "", [], {}, (), b"", 1.5, float("inf"), 10**30, "\x00\ud800 é", b"\x00\xff"),
    *(Decimal("1.50"), UUID(int=7), date(2030, 1, 2), time(1, 2, 3, 4), timedelta(-1, 2, 3)),
    datetime(2030, 1, 2, 3, 4, 5, 6),
    datetime(2030, 1, 2, tzinfo=UTC),
    datetime(2030, 10, 27, 2, 30, tzinfo=OSLO, fold=1),
    ["decimal", "1"],
    {"b": (1, [Decimal(2)]), 1: None, (2, "x"): {}},
]


def test_a_replay_gives_an_equal_value_of_the_same_type():
    function = once(key="{index}")(lambda index: PaymentFactory() and RESULTS[index])
    for index, value in enumerate(RESULTS):
        function(index)
        assert (function(index), repr(function(index))) == (value, repr(value))
    assert payments() == len(RESULTS)


def test_a_model_instance_is_a_reference_that_is_loaded_again():
    function = returning({"company": (company := CompanyFactory())})
    function()
    Company.objects.update(name="Renamed")
    assert (function()["company"], function()["company"].name) == (company, "Renamed")
    company.delete()
    with pytest.raises(ResultUnreadable, match="cannot be loaded"):
        function()
    assert payments() == 1


@pytest.mark.django_db(databases=["default", "other"])
@pytest.mark.parametrize("keys_on", ["default", "other"])
def test_an_instance_is_loaded_from_the_database_that_it_was_written_to(keys_on):
    CompanyFactory(pk=1, name="Here")
    function = once(key="k", database=keys_on)(
        lambda: Company.objects.using("other").create(pk=1, name="There")
    )
    assert [function().name, function().name] == ["There", "There"]


@pytest.mark.parametrize(
    "value", [object(), {1}, OrderedDict(), Currency.EUR, Payment(), Payment(pk=1), CYCLE]
)
def test_an_unsupported_result_rolls_the_work_back(value):
    with pytest.raises(UnsupportedValue, match="cannot be stored"):
        returning(value)()
    assert payments() == 0


@pytest.mark.parametrize("value", [object(), [len], Payment(), CYCLE, iter([]), Line])
def test_an_unsupported_argument_raises_before_the_work(value):
    with pytest.raises(UnsupportedValue, match=r"'value'.*ignore_args"):
        take(value)
    assert payments() == 0


@pytest.mark.parametrize(
    ("first", "same", "other"),
    [
        ({"a": 1, 2: 2}, {2: 2, "a": 1}, {"a": 1, "2": 2}),
        ({1, "x"}, frozenset({"x", 1}), [1, "x"]),
        ([1, 2], (1, 2), [2, 1]),
        (1, 1, True),
        (b"ab", b"ab", "6162"),
        (Decimal("10.0"), Decimal("1E+1"), Decimal("10." + "0" * 40 + "1")),
        (Currency.EUR, "eur", "EUR"),
        (Colour.RED, Colour.RED, Colour.BLUE),
        (Line(1), Line(1), {"amount": 1}),
        (QueryDict("a=1&a=2"), QueryDict("a=1&a=2"), QueryDict("a=3&a=2")),
        (Payment(pk=1, amount=1), Payment(pk=1, amount=2), Company(pk=1)),
        (datetime(2030, 1, 1, tzinfo=UTC), datetime(2030, 1, 1, 1, tzinfo=OSLO), date(2030, 1, 1)),
    ],
)
def test_arguments_compare_by_value(first, same, other):
    assert take(first) == take(same)
    with pytest.raises(KeyReused):
        take(other)


def test_sets_and_dicts_are_the_same_payload_under_any_hash_seed():
    code = """
from inspect import signature
from django_idempotency.formats.arguments import fingerprint
names = set("abcdefgh")
print("".join(names), fingerprint("f", signature(lambda a, b: 0).bind(names, dict.fromkeys(names)), ()).hex())
"""  # noqa: E501
    outputs = [
        subprocess.check_output(
            [sys.executable, "-c", code], env={**os.environ, "PYTHONHASHSEED": seed}
        ).split()
        for seed in "12"
    ]
    (order, fingerprint), (other_order, other_fingerprint) = outputs
    assert order != other_order
    assert fingerprint == other_fingerprint


CALL_WITH_A_SET = """
import sys

import django
from django.conf import settings

from tests.support.databases import database_settings

settings.configure(
    DATABASES={"default": database_settings(sys.argv[1])},
    INSTALLED_APPS=["django_idempotency", "tests.testapp"],
)
django.setup()

from django_idempotency import once
from tests.support.concurrency.workers import disconnect
from tests.testapp.models import Payment

names = set("abcdefgh")
pay = once(key=lambda a, b: "k")(lambda a, b: Payment.objects.create().pk)
print("".join(names), pay(names, dict.fromkeys(names)))
disconnect()
"""


@COMMITS
def test_a_process_with_another_hash_seed_gets_the_first_result():
    (order, result), (other_order, other_result) = (
        subprocess.check_output(
            [sys.executable, "-c", CALL_WITH_A_SET, url_of()],
            cwd=Path(__file__).parents[2],
            env={**os.environ, "PYTHONHASHSEED": seed},
        ).split()
        for seed in "12"
    )
    assert order != other_order
    assert int(result) == int(other_result) == Payment.objects.get().pk
