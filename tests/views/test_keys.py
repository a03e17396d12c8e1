import json
import random
import string

import pytest
from rest_framework.decorators import api_view

from django_idempotency import idempotent
from django_idempotency.models import IdempotencyKey
from django_idempotency.webhooks import once_per_event
from tests.testapp.api import is_replay, payments, problem
from tests.testapp.views import pay

pytestmark = pytest.mark.django_db

FORM = "application/x-www-form-urlencoded"


@pytest.fixture
def api(serve):
    return serve(idempotent(pay, body_field="idempotencyKey", required=True))


def test_keys_that_a_collation_would_merge_are_distinct(api):
    longest = "".join(random.Random(1).choices(string.printable[:94], k=255))
    keys = ["Abc", "abc", "abc ", "äbc", "😀", "😁", "'; --%s", longest, "😀" * 255]
    for expected in (False, True):
        for key in keys:
            assert is_replay(api.send({"idempotencyKey": key}, key=None)) == expected
    assert sorted(IdempotencyKey.objects.values_list("key", flat=True)) == sorted(keys)


@pytest.mark.parametrize(
    ("header", "key"),
    [
        ('"abc"', "abc"),
        (" abc\t", "abc"),
        (r'"a\"b\\c"', 'a"b\\c'),
        ('"open', '"open'),
        ('"' + "x" * 255 + '"', "x" * 255),
        ("ключ".encode().decode("latin-1"), "ключ"),
        ("123", 123),
    ],
)
def test_a_header_and_a_body_field_can_spell_the_same_key(api, header, key):
    assert api.send({}, key=header).status_code == 201
    assert is_replay(api.send({"idempotencyKey": key}, key=None))
    assert is_replay(api.send({"idempotencyKey": key}, key=header))


def test_a_form_can_carry_the_key(api):
    api.send("idempotencyKey=k&amount=1", key=None, content_type=FORM)
    assert is_replay(api.post("/pay/", {"amount": "1", "idempotencyKey": "k"}))
    assert is_replay(api.send("amount=1", key="k", content_type=FORM))


@pytest.mark.parametrize(
    ("header", "body", "cause"),
    [
        ("x" * 256, {}, "256 characters long"),
        ("", {}, "is empty"),
        ('""', {}, "is empty"),
        ("a\x7fb", {}, "control character"),
        ('"a", "b"', {}, "Send the header once"),
        ("a", {"idempotencyKey": "b"}, "different keys"),
        (None, {"idempotencyKey": ""}, "is empty"),
        (None, {"idempotencyKey": "a\x00b"}, "control character"),
        (None, {"idempotencyKey": "\ud800"}, "broken Unicode"),
        (None, {"idempotencyKey": 1.5}, "not a string"),
        (None, {"idempotencyKey": True}, "not a string"),
        (None, {"idempotencyKey": ["a"]}, "not a string"),
        (None, '{"idempotencyKey": "a", }', "cannot be parsed"),
    ],
)
def test_an_invalid_key_is_a_400_that_names_the_cause(api, header, body, cause):
    response = api.send(body, key=header)
    assert problem(response) == (400, "key_invalid")
    assert cause in response.json()["detail"]
    assert payments() == 0


@pytest.mark.parametrize("body", [{}, {"idempotencyKey": None}, [], "", "{", '"idempotencyKey"'])
def test_a_missing_key_is_a_400_that_says_where_to_put_it(api, body):
    response = api.send(body, key=None)
    assert problem(response) == (400, "key_missing")
    assert "Idempotency-Key header or the field idempotencyKey" in response.json()["detail"]
    assert payments() == 0


def test_a_key_in_a_body_too_large_to_parse_is_refused_and_not_overlooked(serve):
    api = serve(idempotent(pay, body_field="key"))
    padding = "x" * 17 * 1024 * 1024
    assert problem(api.send({"a": padding, "key": "k"}, key=None)) == (400, "key_invalid")
    assert api.send({"a": padding}, key=None).status_code == 201


def test_the_header_can_be_another(serve):
    api = serve(idempotent(pay, header="X-Request-Id"))
    sent = [api.send(key=key, headers={"x-request-id": "1"}) for key in "ab"]
    assert list(map(is_replay, sent)) == [False, True]


@pytest.mark.parametrize("content_type", ["text/plain;charset=UTF-8", FORM, ""])
def test_a_key_is_found_in_json_that_was_sent_without_its_type(api, content_type):
    sent = [api.send({"idempotencyKey": k}, key=None, content_type=content_type) for k in "aab"]
    assert (list(map(is_replay, sent)), payments()) == ([False, True, False], 2)


@pytest.mark.parametrize(
    "header",
    [
        '"abc";v=1',
        '"abc"; a;b="x;y"',
        "abc, abc",
        "abc,abc,abc",
        '"abc", "abc"',
        '"abc";v=1, "abc";v=1',
    ],
)
def test_parameters_and_repeats_are_no_part_of_the_key(api, header):
    assert [is_replay(api.send(key=key)) for key in (header, "abc", header)] == [False, True, True]


def test_a_comma_or_a_semicolon_in_a_bare_key_is_part_of_it(api):
    keys = ["abc", "abc;v=1", "abc;v=2", "abc,def", '"abc, abc"']
    assert not any(is_replay(api.send(key=key)) for key in keys)


@pytest.mark.parametrize("spelling", ["abc, abc", '"abc";v=1'])
def test_a_key_that_was_stored_with_its_repeat_or_parameters_still_replays(api, spelling):
    api.send({"idempotencyKey": spelling}, key=None)
    assert (is_replay(api.send({}, key=spelling)), payments()) == (True, 1)


@pytest.mark.parametrize("content_type", ["text/json", "application/x-amz-json-1.1", "text/xml"])
def test_a_key_is_found_in_json_of_any_type(api, content_type):
    sent = [api.send({"idempotencyKey": k}, key=None, content_type=content_type) for k in "aab"]
    assert list(map(is_replay, sent)) == [False, True, False]
    disagreeing = api.send({"idempotencyKey": "a"}, key="c", content_type=content_type)
    assert problem(disagreeing) == (400, "key_invalid")


def test_a_browsers_own_header_gives_way_to_the_field_of_its_form(api):
    def submit(key):
        headers = {"Idempotency-Key": key, "Sec-Fetch-Mode": "navigate"}
        return api.post("/pay/", {"idempotencyKey": "k"}, headers=headers)

    assert (submit('"1"').status_code, is_replay(submit('"2"'))) == (201, True)


def plain_nested(**options):
    return idempotent(pay, key=lambda request: json.loads(request.body)["meta"]["key"], **options)


def drf_nested(**options):
    guard = idempotent(key=lambda request: request.data["meta"]["key"], **options)
    return api_view(["POST"])(guard(lambda request: pay(request.data["meta"])))


@pytest.mark.parametrize("make", [plain_nested, drf_nested])
def test_a_callable_finds_a_nested_key_where_the_header_gives_none(serve, make):
    def send(nested, header=None, **more):
        return api.send({"meta": nested, **more}, key=header)

    api = serve(make())
    assert [is_replay(send({"key": key})) for key in "aab"] == [False, True, False]
    assert problem(send({"key": "a"}, amount=2)) == (422, "key_reuse")
    assert not is_replay(send({"key": "a"}, header="other"))
    assert [send(nested).status_code for nested in ({}, {"key": None})] == [201] * 2
    assert {problem(send(nested)) for nested in ({"key": ""}, [], None)} == {(400, "key_invalid")}
    assert payments() == 5
    assert problem(serve(make(header=None, required=True)).send({})) == (400, "key_missing")


def test_a_callable_finds_no_key_in_an_empty_body(serve):
    assert serve(plain_nested()).send("", key=None, method="DELETE").status_code == 201


@pytest.mark.parametrize(
    "bug",
    [
        lambda request: request.GET.get("order").lower(),
        lambda request: request.GET.get("order")[:8],
        lambda request: json.loads(request.GET.get("order", ""))["key"],
    ],
)
@pytest.mark.parametrize(
    "guard",
    [
        lambda find: idempotent(key=find),
        lambda find: once_per_event("bank", event_id=find, required=False),
    ],
    ids=["key", "event_id"],
)
def test_a_callables_own_bug_stops_the_view_and_is_logged(serve, caplog, guard, bug):
    assert (serve(guard(bug)(pay)).send(key=None).status_code, payments()) == (400, 0)
    assert "in <lambda>" in caplog.text
