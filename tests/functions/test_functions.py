import asyncio
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
import time_machine
from asgiref.sync import async_to_sync
from django.core.exceptions import ImproperlyConfigured
from django.db import transaction

from django_idempotency import idempotent, once
from django_idempotency.exceptions import KeyInvalid, KeyReentered, KeyReused
from django_idempotency.models import IdempotencyKey
from tests.factories import CompanyFactory, PaymentFactory
from tests.testapp.api import payments
from tests.testapp.fixtures import COMMITS
from tests.testapp.models import Payment


def create(number, amount=Decimal(1), *, note=None):
    return PaymentFactory().pk


pay_out = once(key="payout:{number}")(create)


def key_of(number):
    return f"by-path:{number}"


@COMMITS
def test_every_spelling_of_a_call_is_one_operation():
    assert pay_out(1) == pay_out(number=1) == pay_out(1, Decimal("1.00"), note=None) != pay_out(2)
    with pytest.raises(KeyReused):
        pay_out(1, Decimal(2))
    assert sorted(IdempotencyKey.objects.values_list("key", flat=True)) == ["payout:1", "payout:2"]
    assert payments() == 2


def test_a_method_counts_its_instance_only_if_that_is_a_model(db):
    class Service:
        @once(key="method:{number}")
        def pay(self, number):
            return PaymentFactory().pk

    assert Service().pay(1) == Service().pay(number=1)
    first, second = CompanyFactory.create_batch(2)
    assert Service.pay(first, 2) == Service.pay(first, 2)
    with pytest.raises(KeyReused):
        Service.pay(second, 2)


@COMMITS
def test_an_async_method_rolls_back_runs_once_and_refuses_other_arguments():
    class Service:
        @once(key="method:{number}")
        async def pay(self, number, amount):
            payment = await Payment.objects.acreate(amount=amount)
            if amount < 0:
                raise ConnectionError
            return payment.pk

    @async_to_sync
    async def pay(*args, **kwargs):
        return await Service().pay(*args, **kwargs)

    with pytest.raises(ConnectionError):
        pay(1, -5)
    assert pay(1, 5) == pay(number=1, amount=5)
    with pytest.raises(KeyReused):
        pay(1, 6)
    assert pay(1, 5) == Payment.objects.get().pk


def test_a_method_of_a_value_object_counts_that_value(db):
    @dataclass(frozen=True)
    class Account:
        name: str

        @once(key="{number}")
        def pay(self, number):
            return self.name

    assert Account("a").pay(1) == Account("a").pay(1)
    with pytest.raises(KeyReused, match=r"Account\.pay.*'1'"):
        Account("b").pay(1)


def test_equal_values_give_one_key(db):
    assert pay_out(Decimal("10.0")) == pay_out(Decimal(10)) != pay_out(Decimal(1))
    assert pay_out(Decimal("1.50")) == pay_out(Decimal("1.5"))
    noon = datetime.fromisoformat("2030-01-01T12:00+01:00")
    assert pay_out(noon) == pay_out(noon.astimezone(UTC))


def test_a_function_that_changes_its_argument_still_replays(db):
    function = once(key="{data[id]}")(lambda data: [data.pop("id"), PaymentFactory().pk])
    assert function({"id": 1}) == function({"id": 1})


def test_a_rename_is_loud_unless_the_name_is_pinned_and_new_defaults_do_not_count(db):
    def renamed(number, currency="EUR"):
        return PaymentFactory().pk

    first = pay_out(1)
    with pytest.raises(KeyReused):
        once(key="payout:{number}")(renamed)(1)
    assert once(key="payout:{number}", name=f"{__name__}.create")(renamed)(1) == first


def test_ignored_arguments_are_not_compared(db):
    function = once(key="k{number}", ignore_args=["note"])(create)
    assert function(1, note=object()) == function(1, note=object())


def test_a_scope_that_is_a_model_instance_is_the_same_as_in_a_view(db):
    first, second = CompanyFactory.create_batch(2, name="Twin")
    function = once(key="{number}", scope="{note}")(create)
    assert function(1, note=first) == function(1, note=first) != function(1, note=second)
    assert IdempotencyKey.objects.for_scope(first).count() == 1


def test_a_model_instance_in_a_key_is_its_primary_key_and_not_its_text(db):
    first, second = CompanyFactory.create_batch(2, name="Twin")
    assert pay_out(first) != pay_out(second)
    assert IdempotencyKey.objects.filter(key=f"payout:{first.pk}").exists()


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        (lambda amount, number: f"{number}/{amount}", "7/1"),
        (lambda note: note, "n"),
        (lambda number, **rest: f"{number}{sorted(rest)}", "7['amount', 'note']"),
        (lambda a, b, note: f"{a}/{b}", "7/1"),
        (lambda *args, **kwargs: args[0], "7"),
        (f"{__name__}.key_of", "by-path:7"),
        ("{number:03}:{amount}", "007:1"),
    ],
)
def test_a_key_is_made_from_the_arguments(db, key, expected):
    once(key=key)(create)(7, note="n")
    assert IdempotencyKey.objects.get().key == expected


@pytest.mark.parametrize("key", [lambda note: note, "payout:{note}"])
@pytest.mark.parametrize("note", [None, "", "x" * 300, ["list"]])
def test_a_key_without_a_usable_value_is_an_error_and_never_a_shared_record(db, key, note):
    with pytest.raises(KeyInvalid):
        once(key=key)(create)(1, note=note)
    assert payments() == 0


def test_a_scope_without_a_value_is_an_error(db):
    with pytest.raises(ImproperlyConfigured, match="scope"):
        once(key="{number}", scope="{note}")(create)(1)
    assert payments() == 0


def test_nested_functions_each_replay_their_own_result(db):
    outer = once(key="outer:{n}")(lambda n: [pay_out(1), PaymentFactory().pk])
    first, second = outer(1), outer(2)
    assert (first[0], second[0], outer(1), outer(2)) == (pay_out(1), pay_out(1), first, second)
    assert payments() == 3


def test_entering_a_key_that_the_caller_holds_is_an_error_of_its_own(db):
    @once(key="k")
    def recurse():
        PaymentFactory()
        recurse()

    with pytest.raises(KeyReentered):
        recurse()
    assert payments() == 0


def test_a_nested_calls_refusal_is_not_blamed_on_the_views_client(serve, db):
    pay_out(1)
    with pytest.raises(KeyReused):
        serve(idempotent(lambda request: pay_out(1, Decimal(2)))).send()


@COMMITS
def test_the_key_is_free_again_when_the_callers_transaction_rolls_back():
    with transaction.atomic():
        assert pay_out(1) == pay_out(1)
        transaction.set_rollback(True)
    assert payments() == 0
    assert pay_out(1, Decimal(2)) == Payment.objects.get().pk


@COMMITS
def test_a_failure_inside_a_callers_transaction_spares_the_callers_writes():
    with transaction.atomic():
        pay_out(1)
        with pytest.raises(ZeroDivisionError):
            once(key="payout:2")(lambda: PaymentFactory().pk / 0)()
        pay_out(2)
    assert payments() == 2


@COMMITS
def test_sibling_coroutines_commit_and_fail_each_for_itself():
    @once(key="inner:{n}")
    async def inner(n):
        payment = await Payment.objects.acreate(amount=n)
        await asyncio.sleep(0)
        if n == 2:
            raise ConnectionError
        return payment.amount

    async def all_of_them():
        results = await asyncio.gather(*map(inner, (1, 2, 3, 1)), return_exceptions=True)
        return [each if isinstance(each, int) else "failed" for each in results]

    for function in (once(key="outer")(all_of_them), all_of_them):
        assert async_to_sync(function)() == [1, "failed", 3, 1]
        assert sorted(Payment.objects.values_list("amount", flat=True)) == [1, 3]


def test_the_retention_setting_reaches_functions(db, settings):
    settings.DJANGO_IDEMPOTENCY = {"RETENTION": timedelta(days=30)}
    first = pay_out(1)
    with time_machine.travel(timedelta(days=29)):
        assert pay_out(1) == first
    with time_machine.travel(timedelta(days=31)):
        assert pay_out(1) != first


@pytest.mark.django_db(databases=["default", "other"])
def test_a_function_needs_its_own_database_option_when_the_setting_needs_a_request(settings):
    settings.DJANGO_IDEMPOTENCY = {"DATABASE": lambda request: "other"}
    with pytest.raises(ImproperlyConfigured, match="database option"):
        pay_out(1)
    once(key="{number}", database=lambda note: note)(create)(1, note="other")
    assert IdempotencyKey.objects.using("other").count() == 1


def generator(number):
    yield number


async def async_generator(number):
    yield number


@pytest.mark.parametrize(
    ("options", "function", "message"),
    [
        ({"key": "payout:{id}"}, create, "must name arguments.*{number}"),
        ({"key": "payout"}, create, "must name arguments"),
        ({"key": "payout:{}"}, create, "must name arguments"),
        ({"key": "payout:{number"}, create, "not a valid format string"),
        ({"key": lambda id: id}, create, "must take the function's arguments"),
        ({"key": lambda amount, other, note: amount}, create, "in order"),
        ({}, create, "Give @once a key"),
        ({"key": 7}, create, "key must be"),
        ({"key": "{number}", "scope": "{company}"}, create, "scope.*must name arguments"),
        ({"key": "{number}", "ignore_args": ["nope"]}, create, "'nope'"),
        ({"key": "{number}", "required": True}, create, "unknown option"),
        ({"key": "{number}"}, generator, "generator"),
        ({"key": "{number}"}, async_generator, "generator"),
        ({"key": "{number}"}, classmethod(create), "directly on the function"),
    ],
)
def test_misuse_raises_on_loading_and_names_the_fix(options, function, message):
    with pytest.raises(ImproperlyConfigured, match=message):
        once(**options)(function)
