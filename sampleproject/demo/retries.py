"""The first act: what happens to retried requests."""

from collections import Counter

from django.db import connection

from demo.client import Answer, Call
from demo.narration import (
    exchange,
    expect,
    expect_no_answer,
    received,
    retry_after_kill,
    say,
    scene,
    sent,
)
from demo.stage import Stage, Tenant

FIRST = {"customer": "Initech", "net_amount": 10000}


def invoice(tenant: Tenant, key: str, data: object) -> Call:
    return tenant.api.post("/api/invoices/", key, data)


def issues(answer: Answer, number: int) -> bool:
    return answer.status == 201 and not answer.is_replay and answer.json()["number"] == number


def replays(answer: Answer, number: int) -> bool:
    return answer.status == 201 and answer.is_replay and answer.json()["number"] == number


def refuses(answer: Answer, status: int, code: str) -> bool:
    return answer.status == status and answer.json()["code"] == f"idempotency_key_{code}"


def issue(stage: Stage) -> None:
    scene("Issue an invoice (amounts are in cents)")
    expect(issues(exchange(invoice(stage.acme, "sale-1", FIRST)), 1), "Invoice 1 is issued.")


def lose_the_response(stage: Stage) -> None:
    scene("Lose the response, and retry")
    data = {"customer": "Hooli", "net_amount": 25000}
    sent(invoice(stage.acme, "sale-2", data)).lose_answer()
    say("(the server answers, but the connection drops before the client has read it)")
    retry = exchange(invoice(stage.acme, "sale-2", data))
    expect(replays(retry, 2), "The retry gets invoice 2, which the first request issued.")


def change_the_amount(stage: Stage) -> None:
    scene("Change the amount, and keep the key")
    answer = exchange(invoice(stage.acme, "sale-2", {"customer": "Hooli", "net_amount": 99000}))
    expect(refuses(answer, 422, "reuse"), "It is refused, loudly.")


def retry_while_running(stage: Stage) -> None:
    scene("Retry while the first request is running")
    data = {"customer": "Umbrella", "net_amount": 4000}
    trap = stage.breakpoints.arm("Invoice")
    first = sent(invoice(stage.acme, "sale-3", data))
    with trap.caught() as worker:
        say(f"(worker {worker.pid} has written the invoice, and is paused before its commit)")
        retry = sent(invoice(stage.acme, "sale-3", data))
        if connection.vendor == "sqlite":
            expect(not retry.is_answered_within(1), "SQLite has one writer, so the retry waits.")
        else:
            expect(refuses(received(retry), 409, "in_flight"), "The retry is told to come back.")
    say(f"(worker {worker.pid} goes on)")
    expect(issues(received(first), 3), "The first request issues invoice 3.")
    if connection.vendor != "sqlite":
        retry = sent(invoice(stage.acme, "sale-3", data))
    expect(replays(received(retry), 3), "The retry gets invoice 3 too.")


def twenty_at_once(stage: Stage) -> None:
    scene("Send one request 20 times at once")
    data = {"customer": "Vandelay", "net_amount": 7500}
    calls = [invoice(stage.acme, "sale-4", data) for _ in range(20)]
    sent(calls[0])
    answers = [call.answer() for call in calls]
    outcomes = Counter(map(_outcome, answers))
    for outcome, count in outcomes.items():
        print(f"<-- {count:2} x {outcome}")
    say(f"(from {len({answer.headers['Worker'] for answer in answers})} worker process(es))")
    expect(
        outcomes["201, invoice 4"] == 1 and "unexpected" not in outcomes,
        "One request issues invoice 4. The others get it too, or are told to come back.",
    )


def _outcome(answer: Answer) -> str:
    if issues(answer, 4):
        return "201, invoice 4"
    if replays(answer, 4):
        return "201, invoice 4, replayed"
    return "409, in flight" if refuses(answer, 409, "in_flight") else "unexpected"


def another_company(stage: Stage) -> None:
    scene("Another company sends the first key and body")
    answer = exchange(invoice(stage.globex, "sale-1", FIRST))
    expect(issues(answer, 1), "Globex gets an invoice 1 of its own, and no replay of Acme's.")


def new_key(stage: Stage) -> None:
    scene("Send the first body with a new key")
    answer = exchange(invoice(stage.acme, "sale-5", FIRST))
    expect(issues(answer, 5), "A new key is a new sale: invoice 5.")


def same_order(stage: Stage) -> None:
    scene("Invoice one order under two keys")
    data = {"customer": "Soylent", "net_amount": 3000, "order": "PO-1042"}
    expect(issues(exchange(invoice(stage.acme, "sale-6", data)), 6), "Invoice 6 is issued.")
    answer = exchange(invoice(stage.acme, "sale-6-again", data))
    expect(
        answer.status == 400 and "order" in answer.json(),
        "Keys cannot see this duplicate. A unique constraint does.",
    )


def kill_the_worker(stage: Stage) -> None:
    scene("Kill the worker in mid-request, and retry")
    data = {"customer": "Tyrell", "net_amount": 50000}
    trap = stage.breakpoints.arm("Invoice")
    first = sent(invoice(stage.acme, "sale-7", data))
    with trap.caught() as worker:
        say(f"(worker {worker.pid} has written invoice 7, and gets SIGKILL before its commit)")
        worker.kill()
    expect_no_answer(first)
    retry = retry_after_kill(lambda: invoice(stage.acme, "sale-7", data))
    expect(issues(retry, 7), "The key was not left stuck, and number 7 was not lost.")


def key_in_the_body(stage: Stage) -> None:
    scene("Post a ledger transaction twice, with the key in the body")
    data = {
        "idempotencyKey": "rent-march",
        "description": "Rent",
        "postings": [{"account": "expenses", "amount": 9000}, {"account": "bank", "amount": -9000}],
    }
    first = exchange(stage.acme.api.post("/api/transactions/", None, data))
    retry = exchange(stage.acme.api.post("/api/transactions/", None, data))
    expect(first.status == 201 and retry.is_replay and retry.body == first.body, "It posts once.")


SCENES = [
    issue,
    lose_the_response,
    change_the_amount,
    retry_while_running,
    twenty_at_once,
    another_company,
    new_key,
    same_order,
    kill_the_worker,
    key_in_the_body,
]
