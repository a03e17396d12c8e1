"""The second act: a webhook, a call to another API, a script, the outbox and recovery."""

import json
import subprocess
import sys

import stripe

from demo.books import receipts
from demo.client import PATIENCE, Call
from demo.narration import exchange, expect, expect_no_answer, retry_after_kill, say, scene, sent
from demo.server import PROJECT
from demo.stage import Stage


def checkout(stage: Stage) -> None:
    scene("Kill a checkout just after the card is charged, and retry")
    data = {"customer": "Wonka", "net_amount": 15000, "card": "visa"}
    _kill_checkout(stage, "cart-1", data)
    retry = retry_after_kill(lambda: stage.acme.api.post("/api/checkout/", "cart-1", data))
    expect(
        retry.status == 201 and retry.json()["invoice"]["number"] == 8,
        "The retry resumes the checkout, and issues invoice 8.",
    )
    charges = [payment["id"] for payment in stage.provider.payments.values()]
    expect(
        stage.provider.calls == 2 and charges == [retry.json()["charge"]],
        "The provider was asked twice, with one derived key, and charged once.",
    )


def webhook(stage: Stage) -> None:
    scene("Deliver a payout webhook again and again")
    payout = {"id": "po_1", "amount": 18000}
    body = json.dumps({"id": "evt_1", "type": "payout.paid", "data": {"object": payout}})

    def deliver(secret: str) -> Call:
        headers = {
            "Stripe-Signature": stripe.WebhookSignature.generate_signature_header(body, secret)
        }
        return Call(stage.acme.api.port, f"/webhooks/{stage.acme.id}/stripe/", headers, body)

    say("(signed with the wrong secret)")
    expect(exchange(deliver("whsec_wrong")).status == 400, "It is turned away.")
    real = exchange(deliver(stage.acme.webhook_secret))
    expect(real.status == 200 and not real.is_replay, "The real delivery still runs.")
    repeats = [exchange(deliver(stage.acme.webhook_secret)) for _ in range(2)]
    expect(all(each.status == 200 and each.is_replay for each in repeats), "Repeats get a 200.")
    batches = stage.acme.api.get("/api/settlements/")["results"]
    expect(batches == [{"reference": "po_1", "amount": 18000}], "One settlement batch is booked.")


def backfill(stage: Stage) -> None:
    scene("Kill a backfill halfway, and run it again")
    file = stage.directory / "legacy.csv"
    rows = [f"L-{n},Legacy customer {n},{10 * n}.00,20" for n in range(1, 7)]
    file.write_text("\n".join(["id,customer,net_amount,vat_rate", *rows]))

    def start() -> subprocess.Popen[str]:
        print(f"--> manage.py backfill_invoices {stage.acme.id} {file.name}")
        command = [sys.executable, "-u", "manage.py", "backfill_invoices", str(stage.acme.id), file]
        return subprocess.Popen(
            list(map(str, command)),
            cwd=PROJECT,
            env=stage.environment,
            stdout=subprocess.PIPE,
            text=True,
        )

    def output_of(process: subprocess.Popen[str]) -> list[str]:
        try:
            lines = process.communicate(timeout=PATIENCE)[0].splitlines()
        finally:
            process.kill()
        for line in lines:
            say(line)
        return lines

    expected = [f"L-{n} is invoice {8 + n}" for n in range(1, 7)]
    trap = stage.breakpoints.arm("Invoice", skip=3)
    with start() as first:
        with trap.caught() as worker:
            worker.kill()
        expect(output_of(first) == expected[:3], "SIGKILL stops it in the middle of the 4th row.")
    with start() as second:
        expect(
            output_of(second) == expected and second.returncode == 0,
            "The second run passes over three rows, and imports the other three.",
        )


def outbox(stage: Stage) -> None:
    scene("Kill the worker just after its commit, before the receipt has gone")
    data = {"customer": "Oscorp", "net_amount": 2000}
    trap = stage.breakpoints.arm("Receipt")
    first = sent(stage.acme.api.post("/api/invoices/", "sale-8", data))
    with trap.caught() as worker:
        say(f"(invoice 15 has committed; worker {worker.pid} gets SIGKILL as it sends the receipt)")
        worker.kill()
    expect_no_answer(first)
    retry = retry_after_kill(lambda: stage.acme.api.post("/api/invoices/", "sale-8", data))
    expect(retry.is_replay and receipts(stage.acme)[-1] == 0, "The retry is only a replay.")
    _upkeep(stage)
    expect(receipts(stage.acme)[-1] == 1, "The message was in the outbox, and upkeep sends it.")


def recovery(stage: Stage) -> None:
    scene("Kill a checkout after the charge, and do not retry")
    data = {"customer": "Cyberdyne", "net_amount": 5000, "card": "visa"}
    _kill_checkout(stage, "cart-2", data)
    _upkeep(stage)
    late = exchange(stage.acme.api.post("/api/checkout/", "cart-2", data))
    expect(
        late.is_replay and late.json()["invoice"]["number"] == 16,
        "Recovery found the charge and issued invoice 16. A late retry gets that.",
    )
    expect(len(stage.provider.payments) == 2, "The card was charged once.")


def _kill_checkout(stage: Stage, key: str, data: object) -> None:
    trap = stage.breakpoints.arm("Charge")
    first = sent(stage.acme.api.post("/api/checkout/", key, data))
    with trap.caught() as worker:
        say(f"(the provider has charged; worker {worker.pid} gets SIGKILL before it records that)")
        worker.kill()
    expect_no_answer(first)


def _upkeep(stage: Stage) -> None:
    print("--> (cron runs manage.py idempotency_upkeep)")
    command = [sys.executable, "manage.py", "idempotency_upkeep"]
    subprocess.run(command, cwd=PROJECT, env=stage.environment, check=True, timeout=PATIENCE)


SCENES = [checkout, webhook, backfill, outbox, recovery]
