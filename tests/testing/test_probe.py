import json
import os
import socket
import subprocess
import sys

import pytest

from django_idempotency.probe import main
from tests.testing.apis import running

BODIES = ["--json", '{"amount": 1}', "--changed", '{"amount": 2}']
SECRET = "s3cret"
LOGIN = ["--header", f"Authorization: Bearer {SECRET}"]
UNKNOWN = "inconclusive"


@pytest.fixture
def probe(capsys):
    """The exit status, and the cases that did not simply hold."""

    def probe(url, *args):
        status = main([f"{url}/{SECRET}?token={SECRET}", *BODIES, *LOGIN, "--format=json", *args])
        out, err = capsys.readouterr()
        assert SECRET not in out + err
        assert "creates real records" in err
        report = json.loads(out)
        assert (report["exit_status"], len(report["cases"])) == (status, 5)
        return status, {c["case"]: c["verdict"] for c in report["cases"] if c["verdict"] != "holds"}

    return probe


@pytest.mark.parametrize("manner", [None, "marked", "replays as 200", "marked constant"])
def test_a_right_api_passes(probe, manner):
    with running(manner) as api:
        assert probe(api.url) == (0, {})


@pytest.mark.parametrize("manner", ["serial", "terse"])
def test_requests_that_never_overlap_are_not_observed(probe, manner):
    with running(manner) as api:
        assert probe(api.url) == (0, {"overlap": "not observed"})


@pytest.mark.parametrize(
    ("fault", "failed"),
    [
        ("ignores keys", {"repeat", "changed", "overlap"}),
        ("refuses repeats", {"repeat", "overlap"}),
        ("ignores body", {"changed"}),
        ("key includes body", {"changed"}),
        ("keys by body", {"changed", "new_key"}),
        ("no lock", {"overlap"}),
        ("crashes in a race", {"overlap"}),
        ("refuses all in a race", {"overlap"}),
        ("forgets a race", {"overlap"}),
    ],
)
def test_a_broken_api_fails_the_case_that_it_breaks(probe, fault, failed):
    with running(fault) as api:
        status, verdicts = probe(api.url)
    assert status == 1
    assert {case for case, verdict in verdicts.items() if verdict == "fails"} == failed


def test_answers_that_never_differ_prove_nothing(probe):
    with running("constant") as api:
        assert probe(api.url) == (2, dict.fromkeys(["repeat", "overlap", "new_key"], UNKNOWN))


def test_a_business_rule_is_not_a_failure(probe):
    with running("unique") as api:
        assert probe(api.url) == (2, dict.fromkeys(["overlap", "new_key"], UNKNOWN))


def test_a_changed_body_that_is_invalid_anyway_proves_nothing(probe):
    with running() as api:
        assert probe(api.url, "--changed", '{"amount": -1}') == (2, {"changed": UNKNOWN})


@pytest.mark.parametrize("fault", [401, 500, "not http", "cut off"])
def test_it_stops_when_the_first_request_fails(probe, fault):
    with running(fault) as api:
        status, verdicts = probe(api.url)
    assert (status, list(verdicts.values()), len(api.requests)) == (2, [UNKNOWN] * 5, 1)


def test_a_server_that_is_down_or_silent_cannot_be_tested(probe):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{ours.getsockname()[1]}"
        assert probe(url, "--timeout=0.1")[0] == 2
        ours.listen()
        assert probe(url, "--timeout=0.1")[0] == 2


@pytest.mark.parametrize("status", [302, 307])
def test_it_follows_no_redirect_and_asks_no_proxy(probe, monkeypatch, status):
    with running() as elsewhere, running(status, location=elsewhere.url) as api:
        monkeypatch.setenv("http_proxy", elsewhere.url)
        assert probe(api.url)[0] == 2
    assert (len(api.requests), elsewhere.requests) == (1, [])


def test_it_sends_the_method_and_headers_that_it_is_given(probe):
    with running() as api:
        assert probe(api.url, "--method=put", "--key-header=X-Key") == (0, {})
    for request in api.requests:
        assert request.startswith(f"PUT /{SECRET}?token={SECRET} ")
        assert f"Bearer {SECRET}" in request
        assert "Idempotency-Key" not in request


@pytest.mark.parametrize(
    "args",
    [
        [],
        ["ftp://{host}/"],
        [f"http://user:{SECRET}@{{host}}/"],
        [f"http://{{host}}/a b?token={SECRET}"],
        ["http://{host}", "--header", SECRET],
        ["http://{host}", "--header", f"Authorization: {SECRET}\r\nX: y"],
        ["http://{host}", "--header", "Authorization:", "Bearer", SECRET],
        ["http://{host}", "--header", "idempotency-key: mine"],
        ["http://{host}", "--json", f"password={SECRET}"],
        ["http://{host}", "--changed", '{ "amount":1 }'],
        ["http://{host}", "--timeout", "nan"],
    ],
)
def test_bad_arguments_send_nothing_and_show_no_credential(capsys, args):
    with running() as api, pytest.raises(SystemExit) as raised:
        main([*BODIES, *(arg.replace("{host}", f"127.0.0.1:{api.server_port}") for arg in args)])
    assert (raised.value.code, api.requests) == (2, [])
    assert SECRET not in "".join(capsys.readouterr())


def test_the_command_prints_a_table_without_django_settings():
    environment = {k: v for k, v in os.environ.items() if k != "DJANGO_SETTINGS_MODULE"}
    with running("ignores body") as api:
        command = [sys.executable, "-m", "django_idempotency.probe", api.url, *BODIES]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stdout.splitlines() == [
        "CASE                               VERDICT       WHAT HAPPENED",
        "A new key runs                     holds         201",
        "A repeat gets the first response   holds         201, with the same body",
        "A changed body is refused          fails         201, where a refusal was due",
        "A duplicate in flight is refused   holds         "
        "1 x 201, 7 x 409: one ran, and a retry got its response",
        "A new key with the same body runs  holds         201, a new operation",
        "",
        "This API is not safe to retry.",
    ]
