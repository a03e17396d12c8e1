"""Random histories of sending, failing, expiring and purging, against a dictionary."""

import pytest
import time_machine
from django.http import HttpResponse
from django.test import RequestFactory
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from django_idempotency import idempotent
from django_idempotency.core.purge import purge
from django_idempotency.models import IdempotencyKey
from tests.testapp.api import is_replay, payments
from tests.testapp.fixtures import COMMITS
from tests.testapp.models import Payment
from tests.testapp.views import pay

RETENTION = 100


@idempotent(retention=RETENTION, scope=lambda request: request.headers["Tenant"])
def view(request):
    response = pay(request)
    if request.headers["Fault"] == "raise":
        raise RuntimeError
    return HttpResponse(status=503) if request.headers["Fault"] == "503" else response


class Keys(RuleBasedStateMachine):
    def __init__(self, clock):
        super().__init__()
        IdempotencyKey.objects.all().delete()
        Payment.objects.all().delete()
        self.clock, self.now, self.effects = clock, 0, 0
        self.answers = {}

    def live(self):
        return {name: each for name, each in self.answers.items() if each["until"] > self.now}

    @rule(
        tenant=st.sampled_from("ab"),
        key=st.sampled_from("kK"),
        amount=st.sampled_from([1, 2]),
        fault=st.sampled_from(["", "", "raise", "503"]),
    )
    def send(self, tenant, key, amount, fault):
        headers = {"Idempotency-Key": key, "Tenant": tenant, "Fault": fault}
        request = RequestFactory().post("/", {"amount": amount}, headers=headers)
        if known := self.live().get((tenant, key)):
            response = view(request)
            if known["amount"] == amount:
                assert (is_replay(response), response.content) == (True, known["content"])
            else:
                assert response.status_code == 422
        elif fault == "raise":
            with pytest.raises(RuntimeError):
                view(request)
        elif fault == "503":
            assert view(request).status_code == 503
        else:
            response = view(request)
            assert (response.status_code, is_replay(response)) == (201, False)
            self.effects += 1
            until = self.now + RETENTION
            self.answers[tenant, key] = {
                "amount": amount,
                "content": response.content,
                "until": until,
            }

    @rule(seconds=st.sampled_from([1, RETENTION - 1, RETENTION, 2 * 86400]))
    def let_time_pass(self, seconds):
        self.clock.shift(seconds)
        self.now += seconds

    @rule()
    def purge(self):
        purge()
        kept = IdempotencyKey.objects.exclude(completed_at=None).values_list("scope", "key")
        assert set(kept) == set(self.live())

    @invariant()
    def each_operation_took_effect_once(self):
        assert payments() == self.effects


@pytest.mark.django_db(**COMMITS.kwargs, databases=["default", "other"])
def test_any_history_agrees_with_the_model():
    with time_machine.travel(1_900_000_000, tick=False) as clock:
        run_state_machine_as_test(
            lambda: Keys(clock),
            settings=settings(
                max_examples=12, stateful_step_count=25, deadline=None, derandomize=True
            ),
        )
