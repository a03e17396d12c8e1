import sys

import pytest

from accounting import ledger, tasks
from accounting.models import Payout
from demo.server import PROJECT
from tests.sample.factories import PayoutBody, PayoutFactory
from tests.support import servers
from tests.support.processes import Process

pytestmark = pytest.mark.django_db(transaction=True)


def assert_sent_once(provider):
    payout, [transfer] = Payout.objects.get(), provider.payments.values()
    assert payout.transfer == transfer["id"]
    assert ledger.trial_balance(payout.company) == {"clearing": -5000, "payable": 5000}


def order_payout(api):
    return api.post("/api/payouts/", PayoutBody(), format="json", headers={"Idempotency-Key": "k"})


def test_a_payout_is_sent_after_its_request_commits(api, provider):
    assert order_payout(api).status_code == 201
    assert_sent_once(provider)


def test_a_payout_that_is_queued_twice_is_sent_once(provider):
    payout = PayoutFactory()
    results = [tasks.send_payout.delay(payout.pk).get() for _ in range(2)]
    assert results == [Payout.objects.get().transfer] * 2
    assert provider.calls == 1
    assert_sent_once(provider)


def test_a_payout_that_met_an_outage_is_picked_up_later(api, provider, settings):
    settings.PROVIDER_URL = f"{provider.url}/out-of-order"
    assert order_payout(api).status_code == 201
    assert Payout.objects.get().transfer == ""
    settings.PROVIDER_URL = provider.url
    tasks.send_pending_payouts.delay().get()
    assert_sent_once(provider)


@pytest.mark.slow
def test_a_worker_killed_after_the_transfer_does_not_send_it_again(
    provider, environment, breakpoints, tmp_path
):
    PayoutFactory()
    celery = [sys.executable, "-m", "celery", "--app=config"]
    with servers.redis() as redis:
        options = {"cwd": PROJECT, "env": environment | {"CELERY_BROKER_URL": redis.url}}
        work = [*celery, "worker", "--concurrency=1", "--loglevel=INFO", "--without-mingle"]
        call = [*celery, "call", "accounting.tasks.send_pending_payouts"]
        trap = breakpoints.arm("Payout")
        with (
            Process(work, tmp_path / "worker", **options) as worker,
            Process(call, tmp_path / "call", **options),
        ):
            with trap.caught() as child:
                child.kill()
            worker.wait_until(Payout.objects.exclude(entry=None).exists, "the redelivery")
    assert provider.calls == 2
    assert_sent_once(provider)
