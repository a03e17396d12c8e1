"""Checkouts whose answer the provider loses, closed by real Celery processes."""

import sys
from contextlib import ExitStack

import pytest

from accounting import ledger
from accounting.models import Charge, Invoice, Order
from demo.client import Client
from demo.server import PROJECT
from django_idempotency.models import IdempotencyKey
from tests.sample.factories import CheckoutBody
from tests.support import servers
from tests.support.processes import Process

pytestmark = [pytest.mark.database_layer, pytest.mark.vendors("postgresql", "mysql")]

SETTINGS = """
from demo.settings import *

CELERY_BEAT_SCHEDULE["idempotency-upkeep"]["schedule"] = 0.2
"""
CARTS = {f"cart-{n}": CheckoutBody(net_amount=1000, card="visa") for n in range(6)}
CARTS["declined"] = CheckoutBody(card="declined")
CARTS["never reached"] = CheckoutBody(card="unreachable")


@pytest.mark.slow
def test_beat_finishes_or_cancels_each_once_although_its_runs_overlap(
    server, provider, token, company, environment, tmp_path, monkeypatch
):
    def charge_and_hang_up(path, key, request, pay=provider.pay):
        if path != "/charges":
            return pay(path, key, request)
        if request["card"] != "unreachable":
            pay(path, key, request)
        raise ConnectionAbortedError

    monkeypatch.setattr(provider, "pay", charge_and_hang_up)
    monkeypatch.setattr(provider, "handle_error", lambda *details: None)
    client = Client(server.port, token.key)

    def check_out():
        return [client.post("/api/checkout/", *cart).answer() for cart in CARTS.items()]

    assert {answer.status for answer in check_out()} == {503}
    assert (len(provider.payments), Charge.objects.count()) == (7, 0)

    (tmp_path / "hurried.py").write_text(SETTINGS)
    with ExitStack() as stack:
        env = environment | {
            "CELERY_BROKER_URL": stack.enter_context(servers.redis()).url,
            "DJANGO_SETTINGS_MODULE": "hurried",
            "PYTHONPATH": f"{tmp_path}:{environment['PYTHONPATH']}",
        }
        command = [sys.executable, "-m", "celery", "--app=config", "worker", "--concurrency=3"]
        command += ["--beat", f"--schedule={tmp_path / 'beat'}", "--without-mingle"]
        worker = stack.enter_context(Process(command, tmp_path / "log", cwd=PROJECT, env=env))
        worker.wait_until(lambda: not IdempotencyKey.objects.halfway().exists(), "recovery")
        assert "Traceback" not in worker.output()

    assert [answer.status for answer in check_out()] == [201] * 6 + [402, 410]
    references = Charge.objects.values_list("reference", flat=True)
    assert sorted(references) == sorted(each["id"] for each in provider.payments.values())
    assert (Invoice.objects.count(), ledger.trial_balance(company)["clearing"]) == (6, 7200)
    assert Order.objects.get(is_cancelled=True).key == "never reached"
