"""Huge and absurd requests, sent to a server that may grow by less than their size."""

import hashlib
import json
from itertools import chain

import pytest

from tests.support.concurrency import books, stage
from tests.support.concurrency.entrances import RAN, REPLAYED, REUSED, answer_of, new_attempt
from tests.support.concurrency.marks import staged
from tests.support.concurrency.served import MEGABYTE
from tests.support.selection import slow

# Megabytes: what the kernel lets the server reserve, and by how much its peak may rise.
CAP, FLAT = 128, 16

pytestmark = [
    staged,
    pytest.mark.parametrize("web_server", ["gunicorn", *slow("uvicorn")], indirect=True),
]


@pytest.fixture
def growth(web_server, bookkeeper):
    """Caps the server's memory, and tells how far its peak has risen since."""
    web_server.post("/view/", new_attempt("warm-up"), b"{}")
    before = json.loads(web_server.get(f"/memory/?allow={CAP}")[1])["peak"]
    return lambda: json.loads(web_server.get("/memory/")[1])["peak"] - before


def test_the_cap_stops_a_view_that_holds_200_megabytes(web_server, growth):
    assert web_server.get("/glutton/")[0] == 500
    assert "MemoryError" in web_server.process.output()


def content(megabytes, last_byte=b"."):
    yield from (bytes([number]) * MEGABYTE for number in range(megabytes))
    yield last_byte


def sha256(chunks):
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def upload(web_server, megabytes, boundary=None, last_byte=b"."):
    head, tail, content_type = "", "", "application/octet-stream"
    if boundary:
        head = f'--{boundary}\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
        tail = f"\r\n--{boundary}--\r\n"
        content_type = f"multipart/form-data; boundary={boundary}"
    body = chain([head.encode()], content(megabytes, last_byte), [tail.encode()])
    length = len(head) + megabytes * MEGABYTE + 1 + len(tail)
    attempt = new_attempt("K")
    status, headers, answer = web_server.post(
        "/upload/", attempt, body, {"Content-Type": content_type, "Content-Length": str(length)}
    )
    return answer_of(attempt, status, headers, answer), answer


@pytest.mark.parametrize("boundary", [None, "boundary"], ids=["raw", "multipart"])
@pytest.mark.slow
def test_a_200_megabyte_upload_reaches_the_view_whole_in_flat_memory(web_server, growth, boundary):
    first, body = upload(web_server, 200, boundary)

    assert first.outcome == RAN
    assert json.loads(body)["sha256"] == sha256(content(200))
    assert growth() < FLAT


def test_an_upload_replays_under_a_new_boundary_and_not_with_a_byte_changed(
    web_server, bookkeeper, growth
):
    first, _ = upload(web_server, 20, "first")

    assert upload(web_server, 20, "the-second")[0] == first._replace(outcome=REPLAYED)
    assert upload(web_server, 20, "first", last_byte=b"!")[0].outcome == REUSED
    assert bookkeeper.call(books.effects) == [("payment", first.ticket)]
    assert growth() < FLAT


def test_a_200_megabyte_response_is_sent_whole_in_flat_memory_and_its_retry_runs_nothing(
    web_server, bookkeeper, growth
):
    # Django itself reads a stream whole if it is not of the server's own kind, sync or async.
    view = "async-download" if "uvicorn" in web_server.process.command else "download"
    path, attempt = f"/{view}/?megabytes=200", new_attempt("K")

    with web_server.posting(path, attempt, b"{}") as client:
        response = client.getresponse()
        received = sha256(iter(lambda: response.read(MEGABYTE), b""))
    status, _, problem = web_server.post(path, new_attempt("K"), b"{}")

    assert (response.status, received) == (201, sha256(content(200, last_byte=b"")))
    assert (status, json.loads(problem)["code"]) == (410, "idempotency_response_not_kept")
    assert bookkeeper.call(books.effects) == [("payment", attempt.ticket)]
    assert growth() < FLAT


ABSURD = {
    "deep arrays": (b"[" * 200_000 + b"]" * 200_000, 400),
    "deep objects": (b'{"a":' * 200_000 + b"1" + b"}" * 200_000, 400),
    "nested 500 deep": (b"[" * 500 + b"1" + b"]" * 500, 201),
    "a huge exponent": (b'{"amount": 1e999999999}', 201),
    "an exponent of 100,000 digits": (b'{"amount": 1e' + b"9" * 100_000 + b"}", 201),
    "a million digits": (b'{"amount": ' + b"9" * 1_000_000 + b"}", 400),
}


@pytest.mark.parametrize("name", ABSURD)
def test_absurd_json_is_left_for_the_view_to_judge(web_server, growth, name):
    body, verdict = ABSURD[name]

    status, _, answer = web_server.post("/judge/", new_attempt("K"), body)
    _, headers, replay = web_server.post("/judge/", new_attempt("K"), body)
    other_status, _, _ = web_server.post("/judge/", new_attempt("K"), b"[" + body + b"]")

    assert (status, json.loads(answer)["sha256"]) == (verdict, sha256([body]))
    assert (headers["Idempotent-Replayed"], replay) == ("true", answer)
    assert other_status == 422
    assert stage.notes("ran").count("K") == 1
    assert growth() < FLAT
