import base64
from datetime import timedelta

import pytest
import time_machine
from django.db import transaction
from django.http import HttpResponse, JsonResponse
from django.utils import timezone

from django_idempotency import FOREVER, current_operation, idempotent, once
from django_idempotency.exceptions import KeyInFlight, OperationAbandoned, OperationError
from django_idempotency.models import IdempotencyKey
from django_idempotency.recovery import recover
from django_idempotency.webhooks import once_per_event
from tests.factories import CompanyFactory, PaymentFactory
from tests.testapp.api import is_replay, payments, problem
from tests.testapp.fixtures import COMMITS
from tests.testapp.models import Payment

halfway = IdempotencyKey.objects.halfway


def check_out(request):
    operation = current_operation()
    operation.step("order", PaymentFactory)
    return JsonResponse({"charge": operation.derive_key("charge")}, status=503)


@pytest.fixture(params=[False, True], ids=["plain", "encrypted"])
def api(request, serve, mode, settings):
    """A client whose checkout has stopped halfway."""
    keys = [base64.b64encode(bytes(32))] * request.param
    settings.DJANGO_IDEMPOTENCY = {"ENCRYPTION_KEYS": keys}
    api = serve(idempotent(check_out, resumable=True))
    api.derived_key = api.send().json()["charge"]
    return api


def undo(operation):
    operation.results["order"].delete()
    return operation.abandon()


def test_a_finished_operation_replays_what_the_handler_gave(api):
    def finish(operation):
        assert current_operation() is operation
        assert dict(operation.results) == {"order": Payment.objects.get()}
        assert operation.step("order", PaymentFactory) == operation.results["order"]
        operation.step("charge", int, 7)
        body = [operation.derive_key("charge"), operation.results["charge"], operation.key.key]
        return JsonResponse(body, safe=False, status=201)

    assert [recover(halfway(), finish), recover(halfway(), finish)] == [1, 0]
    retry = api.send()
    assert (is_replay(retry), retry.json(), payments()) == (True, [api.derived_key, 7, "k"], 1)
    assert problem(api.send({"amount": 2})) == (422, "key_reuse")


def test_after_an_undo_any_retry_is_told_to_start_again_until_the_key_expires(api):
    assert (recover(halfway(), undo), payments()) == (1, 0)
    assert problem(api.send()) == problem(api.send({"amount": 2})) == (410, "operation_abandoned")
    with time_machine.travel(timedelta(days=8)):
        assert api.send().status_code == 503


@pytest.mark.parametrize("outcome", [ConnectionError, "text", None, HttpResponse(status=503)])
def test_a_handler_that_fails_shuts_retries_out_and_the_other_keys_go_on(api, caplog, outcome):
    def fail_once(operation):
        undo(operation)
        if operation.key.key == "k" and outcome is ConnectionError:
            raise outcome
        return outcome if operation.key.key == "k" else operation.abandon()

    api.send(key="other")
    assert (recover(halfway().order_by("key"), fail_once), payments()) == (1, 1)
    assert "Could not recover 'POST /pay/': key 'k'" in caplog.text
    assert problem(api.send()) == (409, "key_in_flight")
    assert recover(halfway(), lambda operation: HttpResponse("paid")) == 1
    assert api.send().content == b"paid"


def test_a_key_that_has_moved_on_since_it_was_listed_is_passed_over(api):
    listed = list(halfway())
    IdempotencyKey.objects.all().delete()
    assert recover(listed, undo) == 0
    api.send()
    assert (recover(listed, undo), halfway().count()) == (0, 1)


@pytest.mark.django_db
def test_only_old_enough_operations_are_halfway(serve):
    serve(idempotent(check_out, resumable=True)).send()
    once(key="finished")(lambda: None)()
    assert (halfway().count(), halfway(older_than=timedelta(minutes=15)).count()) == (1, 0)
    with time_machine.travel(timedelta(minutes=16)):
        assert halfway(older_than=timedelta(minutes=15)).get().key == "k"


def stranded(**options):
    @once(key="{key}", resumable=True, **options)
    def function(key):
        current_operation().step("order", CompanyFactory)
        raise ConnectionError

    with pytest.raises(ConnectionError):
        function("k")
    return lambda: function("k")


@pytest.mark.django_db
@pytest.mark.parametrize("value", [0, False, {"a": (1, 2)}])
def test_for_a_function_what_the_handler_returns_is_the_result(value):
    function = stranded()
    assert recover(halfway(), lambda operation: value) == 1
    assert function() == value


@pytest.mark.django_db
def test_an_undone_function_raises():
    function = stranded()
    recover(halfway(), lambda operation: 1 / 0)
    with pytest.raises(KeyInFlight):
        function()
    recover(halfway(), undo)
    with pytest.raises(OperationAbandoned):
        function()


@pytest.mark.django_db
def test_a_webhook_can_be_recovered(serve):
    api = serve(once_per_event("bank", body_field="id", resumable=True)(check_out))
    api.send({"id": "1"})
    assert recover(halfway(), lambda operation: HttpResponse()) == 1
    assert (is_replay(api.send({"id": "1"})), payments()) == (True, 1)


@pytest.mark.django_db
@pytest.mark.parametrize(
    ("own", "given", "days"),
    [({}, None, 7), ({"retention": timedelta(30)}, None, 30), ({}, timedelta(2), 2)],
)
def test_a_recovered_key_is_kept_for_its_own_retention(own, given, days):
    stranded(**own)
    recover(halfway(), undo, retention=given)
    left = IdempotencyKey.objects.get().expires_at - timezone.now()
    assert round(left / timedelta(days=1)) == days


@pytest.mark.django_db
def test_one_that_is_kept_for_ever_stays_so():
    stranded(retention=FOREVER)
    recover(halfway(), undo)
    assert IdempotencyKey.objects.get().expires_at.year == 9999


@pytest.mark.django_db
def test_another_tenants_operation_is_left_to_that_tenant(settings):
    settings.DJANGO_IDEMPOTENCY = {"NAMESPACE": "north"}
    stranded()
    for namespace, closed in (("North", 0), ("north", 1)):
        settings.DJANGO_IDEMPOTENCY = {"NAMESPACE": namespace}
        assert recover(halfway(), undo) == closed


@pytest.mark.django_db(databases=["default", "other"])
def test_it_works_on_the_database_of_its_keys():
    function = stranded(database="other")
    assert recover(halfway(), lambda operation: "done") == 0
    assert recover(halfway().using("other"), lambda operation: "done") == 1
    assert function() == "done"


@COMMITS
def test_it_refuses_to_run_where_it_could_not_commit_its_mark():
    async def later(operation): ...

    stranded()
    with pytest.raises(OperationError, match="outside any transaction"), transaction.atomic():
        recover(halfway(), undo)
    with pytest.raises(TypeError, match="sync function"):
        recover(halfway(), later)
