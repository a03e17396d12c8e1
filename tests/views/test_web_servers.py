"""Races, replays and clients that hang up, under gunicorn and uvicorn."""

from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import islice

import pytest

from tests.support.concurrency import books, stage
from tests.support.concurrency.entrances import (
    IN_FLIGHT,
    RAN,
    REPLAYED,
    REUSED,
    new_attempt,
    outcomes,
)
from tests.support.concurrency.marks import staged
from tests.support.selection import slow

SERVERS = [
    "gunicorn threads",
    "uvicorn",
    *slow("gunicorn processes", "gunicorn with ATOMIC_REQUESTS"),
    *slow("uvicorn with sync middleware", "uvicorn with ATOMIC_REQUESTS"),
]

pytestmark = [staged, pytest.mark.parametrize("web_server", SERVERS, indirect=True)]
sync_and_async = pytest.mark.parametrize("path", ["/view/", "/async/"])


def test_a_request_has_a_transaction_only_where_the_servers_name_says_so(web_server, request):
    is_atomic = "ATOMIC_REQUESTS" in request.node.callspec.params["web_server"]

    assert web_server.get("/in-transaction/") == (200, b"true" if is_atomic else b"false")


@sync_and_async
def test_of_twenty_at_once_one_runs_and_the_rest_are_refused_meanwhile(
    web_server, bookkeeper, path
):
    with ThreadPoolExecutor(20) as threads:
        answers = as_completed([threads.submit(web_server.send, path, "hold") for _ in range(20)])
        refused = [each.result() for each in islice(answers, 19)]
        stage.release()
        winner = next(answers).result()
        replays = list(threads.map(web_server.send, [path] * 20))

    assert outcomes([winner, *refused]) == [RAN] + [IN_FLIGHT] * 19
    assert replays == [winner._replace(outcome=REPLAYED)] * 20
    assert web_server.send(path, body=b'{"amount": 1}').outcome == REUSED
    assert bookkeeper.call(books.effects) == [("payment", winner.ticket)]


@sync_and_async
def test_a_request_that_fails_does_not_take_its_neighbours_writes_with_it(
    web_server, bookkeeper, path
):
    attempts = [new_attempt("A", "hold fail"), new_attempt("B", "hold"), new_attempt("C", "hold")]
    with ThreadPoolExecutor(3) as threads:
        responses = []
        for attempt in attempts:
            responses.append(threads.submit(web_server.post, path, attempt, b"{}"))
            stage.wait("gate", len(responses))
        stage.release()

    assert [each.result()[0] for each in responses] == [500, 201, 201]
    assert [bookkeeper.call(books.parts, key) for key in "ABC"] == [[], ["payment"], ["payment"]]


def hang_up_in_mid_view(web_server, path, cues):
    attempt = new_attempt("K", cues)
    with web_server.posting(path, attempt, b"{}", {"X-Observe": "yes"}):
        stage.wait("gate")
    if "uvicorn" in web_server.process.command:
        stage.wait("disconnected")
    assert web_server.send(path).outcome == IN_FLIGHT
    stage.release()
    stage.wait("ended")
    return attempt


@sync_and_async
def test_when_the_client_hangs_up_in_mid_view_the_work_commits_and_the_retry_replays(
    web_server, bookkeeper, path
):
    attempt = hang_up_in_mid_view(web_server, path, "hold write")
    bookkeeper.call(books.await_transactions)

    assert web_server.send(path) == (REPLAYED, attempt.ticket, "")
    assert bookkeeper.call(books.effects) == [
        ("payment", attempt.ticket),
        ("extra", attempt.ticket),
    ]


@sync_and_async
def test_when_the_client_hangs_up_and_the_view_then_fails_the_retry_runs(
    web_server, bookkeeper, path
):
    hang_up_in_mid_view(web_server, path, "hold fail")
    bookkeeper.call(books.await_transactions)

    retry = web_server.send(path)

    assert retry.outcome == RAN
    assert bookkeeper.call(books.effects) == [("payment", retry.ticket)]


@sync_and_async
@pytest.mark.parametrize("size", [100, 4_000_000], ids=["in memory", "on disk"])
def test_when_the_client_hangs_up_in_mid_upload_nothing_runs_and_the_whole_request_does(
    web_server, bookkeeper, path, size
):
    body = b"x" * size
    headers = {"Content-Type": "application/octet-stream", "Content-Length": str(size)}
    with web_server.posting(path, new_attempt("K"), body[:-10], headers | {"X-Observe": "yes"}):
        stage.wait("arrived")
    stage.wait("ended")
    assert stage.count("started") == 0

    retry = web_server.send(path, body=body, headers=headers)

    assert retry.outcome == RAN
    assert bookkeeper.call(books.effects) == [("payment", retry.ticket)]
