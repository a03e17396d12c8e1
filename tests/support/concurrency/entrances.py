"""One way to make an attempt through any entrance, and to read how it ended."""

import json
import secrets
import traceback
from contextlib import nullcontext
from typing import NamedTuple

from asgiref.sync import async_to_sync
from django.db import connection, transaction
from django.test import AsyncClient, Client

from django_idempotency.exceptions import KeyInFlight, KeyReused
from tests.support.concurrency import work
from tests.support.concurrency.points import pausing_at

RAN, REPLAYED, IN_FLIGHT, REUSED, FAILED = "ran", "replayed", "in flight", "reused", "failed"
ABANDONED = "abandoned"

VIEWS = ["view", "async", "drf", "form", "webhook", "checkout"]
CALLS = ["once", "async once", "task", "async steps"]
RESUMABLE = ["checkout", "async steps"]


class Answer(NamedTuple):
    outcome: str
    ticket: int | None = None  # Of the attempt whose result this is.
    error: str = ""


def new_attempt(key, cues=""):
    return work.Attempt(key, secrets.randbelow(2**31), cues)


def send(entrance, key="K", cues="", amount=10):
    attempt = new_attempt(key, cues)
    return (_call if entrance in CALLS else _request)(entrance, attempt, amount)


def send_and_pause(entrance, key, paused_point):
    return pausing_at(paused_point, key, send, entrance, key)


def answer_of(attempt, status, headers, body):
    if status >= 300:
        return Answer(
            {409: IN_FLIGHT, 410: ABANDONED, 422: REUSED}.get(status, FAILED),
            error=f"HTTP {status}",
        )
    ticket = json.loads(body)["ticket"] if body else None  # A repeated event gets no body.
    if headers.get("Idempotent-Replayed") == "true":
        return Answer(REPLAYED, ticket)
    assert ticket == attempt.ticket
    return Answer(RAN, ticket)


def outcomes(answers):
    return [answer.outcome for answer in answers]


def _request(entrance, attempt, amount):
    headers = {"X-Attempt": json.dumps(attempt)}
    data, options = {"amount": amount}, {"content_type": "application/json"}
    if entrance == "form":
        data["idempotency_key"], options = attempt.key, {}
    elif entrance == "webhook":
        data["id"] = attempt.key
    else:
        headers["Idempotency-Key"] = attempt.key
    if entrance == "async":
        post = async_to_sync(AsyncClient(raise_request_exception=False).post)
    else:
        post = Client(raise_request_exception=False).post
    response = post(f"/{entrance}/", data, headers=headers, **options)
    if response.status_code == 500 and response.exc_info:
        return Answer(FAILED, error="".join(traceback.format_exception(*response.exc_info)))
    return answer_of(attempt, response.status_code, response.headers, response.content)


def _call(entrance, attempt, amount):
    # A caller's transaction is to a function what ATOMIC_REQUESTS is to a view.
    is_atomic = entrance == "once" and connection.settings_dict["ATOMIC_REQUESTS"]
    try:
        with transaction.atomic() if is_atomic else nullcontext():
            ticket = FUNCTIONS[entrance](attempt.key, amount, attempt)
    except KeyInFlight:
        return Answer(IN_FLIGHT)
    except KeyReused:
        return Answer(REUSED)
    except Exception:
        return Answer(FAILED, error=traceback.format_exc())
    return Answer(RAN if ticket == attempt.ticket else REPLAYED, ticket)


FUNCTIONS = {
    "once": work.pay_once,
    "async once": lambda *args: async_to_sync(work.apay_once)(*args),
    "task": lambda key, *args: work.pay_task.apply(args, task_id=key, throw=True).get(),
    "async steps": lambda *args: async_to_sync(work.acheck_out_once)(*args),
}
