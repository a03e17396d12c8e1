"""The database goes away: cut connections, restarts, and workers frozen until it gives them up."""

import re
import threading
import time
from itertools import count

import pytest
from django.db import connection, transaction

from tests.support import servers
from tests.support.concurrency import books, stage, work
from tests.support.concurrency.entrances import FAILED, IN_FLIGHT, RAN, REPLAYED, send
from tests.support.concurrency.marks import staged
from tests.support.concurrency.points import at_every_point
from tests.support.selection import slow
from tests.testapp.models import Payment

pytestmark = staged


# The connection goes while the work is held. Most of these then hide the error from the guard.
AFTERMATHS = [
    "hold",
    "hold write",
    "hold swallow",
    "hold swallow_a_write",
    "hold swallow_a_block swallow_a_block",
    "hold_in_a_block",
]

# The settings that docs/production.rst recommends, each at one second.
IDLE_TIMEOUTS = {
    "postgresql": "idle_in_transaction_session_timeout=1000",
    "mariadb": "idle_transaction_timeout=1",
    "mysql": "wait_timeout=1",
}
QUERY_TIMEOUTS = {
    "postgresql": ["client_connection_check_interval=1000", "statement_timeout=1000"],
    "mariadb": ["max_statement_time=1"],
    "mysql": ["max_execution_time=1000"],
}


@pytest.fixture(scope="module", params=["postgresql", *slow("mariadb", "mysql")])
def product(request):
    return request.param


@pytest.fixture(scope="module")
def server(product):
    with getattr(servers, product)() as started:
        yield started


@pytest.fixture
def observer(server, fork):
    worker = fork(server.url)
    worker.call(books.migrate)
    worker.call(books.clear)
    return worker


def session_id():
    function = "pg_backend_pid" if connection.vendor == "postgresql" else "connection_id"
    return books.query(f"SELECT {function}()")[0][0]


def cut(session):
    is_postgresql = connection.vendor == "postgresql"
    books.query("SELECT pg_terminate_backend(%s)" if is_postgresql else "KILL %s", session)
    await_end(session)


def await_end(session):
    sql = "SELECT 1 FROM information_schema.processlist WHERE id = %s"
    if connection.vendor == "postgresql":
        sql = "SELECT 1 FROM pg_stat_activity WHERE pid = %s"
    stage.wait_until(lambda: not books.query(sql, session), "the session to end")
    books.await_transactions()


@pytest.mark.parametrize("aftermath", AFTERMATHS)
@pytest.mark.parametrize(
    ("entrance", "atomic_requests"),
    [
        ("view", False),
        ("view", True),
        ("checkout", True),
        pytest.param("async", False, marks=pytest.mark.slow),
        pytest.param("once", False, marks=pytest.mark.slow),
    ],
)
def test_work_whose_connection_was_cut_commits_nothing_and_reports_no_success(
    server, observer, fork, entrance, aftermath, atomic_requests
):
    worker = fork(server.url)
    worker.call(books.use_atomic_requests, atomic_requests)
    session = worker.call(session_id)
    worker.start(send, entrance, cues=aftermath)
    stage.wait("gate")

    observer.call(cut, session)
    retry = observer.call(send, entrance)
    stage.release()

    assert retry.outcome == RAN
    assert worker.result().outcome == FAILED
    assert observer.call(books.parts) == books.parts_of_one_run(entrance)
    assert observer.call(send, entrance) == retry._replace(outcome=REPLAYED)


def send_and_lose_the_connection(entrance, key, fatal_point, atomic_requests):
    connection.close()
    books.use_atomic_requests(atomic_requests)
    session, points = session_id(), count()

    def visit(side, statement):
        if side == "before" and next(points) == fatal_point:
            stage.mark(key, session)
            stage.wait(f"{key} is open")

    with at_every_point(visit):
        return send(entrance, key)


@pytest.mark.parametrize("atomic_requests", [False, True], ids=["autocommit", "atomic"])
@pytest.mark.parametrize("entrance", ["view", *slow("checkout")])
def test_a_connection_cut_at_any_point_leaves_the_retry_one_effect(
    server, observer, fork, entrance, atomic_requests
):
    worker = fork(server.url)
    for point in count():
        key = f"K{point}"
        worker.start(send_and_lose_the_connection, entrance, key, point, atomic_requests)
        stage.wait_until(lambda key=key: stage.count(key) or worker.has_answered(), "the point")
        if not stage.count(key):
            break
        observer.call(cut, int(stage.notes(key)[0]))
        retry = observer.call(send, entrance, key)
        stage.release(key)

        assert retry.outcome == RAN
        assert worker.result().outcome != RAN
        assert observer.call(books.parts, key) == books.parts_of_one_run(entrance)

    assert worker.result().outcome == RAN
    assert point > 3


@pytest.mark.parametrize("aftermath", ["", "swallow_a_block swallow_a_block"])
def test_a_frozen_worker_that_the_database_gave_up_on_cannot_commit_when_thawed(
    product, server, observer, fork, aftermath
):
    frozen = fork(server.url)
    session = frozen.call(session_id)
    frozen.start(send, "view", cues=f"{IDLE_TIMEOUTS[product]} hold {aftermath}")
    stage.wait("gate")
    frozen.freeze()

    observer.call(await_end, session)
    retry = observer.call(send, "view")
    stage.release()
    frozen.thaw()

    assert retry.outcome == RAN
    assert frozen.result().outcome == FAILED
    assert observer.call(books.effects) == [("payment", retry.ticket)]
    assert observer.call(send, "view") == retry._replace(outcome=REPLAYED)


def test_a_frozen_worker_keeps_its_key_while_the_database_has_no_timeout(server, observer, fork):
    frozen = fork(server.url).start(send, "view", cues="hold")
    stage.wait("gate")
    frozen.freeze()

    assert observer.call(send, "view").outcome == IN_FLIGHT

    stage.release()
    frozen.thaw()
    first = frozen.result()
    assert observer.call(books.effects) == [("payment", first.ticket)]


def keep_a_payment_locked():
    Payment.objects.create(reference="busy", amount=0)
    with transaction.atomic():
        work.lock_the_busy_payment()
        stage.mark("locked")
        threading.Event().wait()  # Until the test kills this worker.


def is_queueing(session):
    sql = "SELECT info FROM information_schema.processlist WHERE id = %s"
    if connection.vendor == "postgresql":
        sql = "SELECT query FROM pg_stat_activity WHERE pid = %s AND wait_event_type = 'Lock'"
    texts = [text or "" for (text,) in books.query(sql, session)]
    return any(re.search("payment.*FOR UPDATE", text) for text in texts)


@pytest.fixture
def blocker(server, observer, fork):
    worker = fork(server.url).start(keep_a_payment_locked)
    stage.wait("locked")
    return worker


@pytest.fixture
def kill_in_mid_query(server, observer, blocker, fork):
    def kill(key, timeout=""):
        """Gives the session that the worker leaves behind."""
        worker, gate = fork(server.url), stage.count("gate")
        session = worker.call(session_id)
        worker.start(send, "view", key, f"{timeout} queue")
        stage.wait_until(
            # On a stalled machine the timeout may come first, and the worker go on to the gate.
            lambda: observer.call(is_queueing, session) or stage.count("gate") > gate,
            "the query",
        )
        worker.kill()
        return session

    return kill


def test_a_worker_killed_in_mid_query_keeps_its_key_until_the_query_ends(
    observer, blocker, kill_in_mid_query
):
    session = kill_in_mid_query("K")

    assert observer.call(send, "view").outcome == IN_FLIGHT

    blocker.kill()
    observer.call(await_end, session)
    retry = observer.call(send, "view")
    assert observer.call(books.effects) == [("payment", retry.ticket)]


def test_a_query_timeout_frees_the_key_of_a_worker_killed_in_mid_query(
    product, observer, kill_in_mid_query
):
    for number, timeout in enumerate(QUERY_TIMEOUTS[product]):
        key = f"K{number}"
        observer.call(await_end, kill_in_mid_query(key, timeout))

        retry = observer.call(send, "view", key)

        assert observer.call(books.effects, key) == [("payment", retry.ticket)], timeout


def send_until_told_to_stop():
    """Every key in turn, each retried until it is acknowledged. Gives the tickets in order."""
    tickets = []

    def is_acknowledged():
        answer = send("view", f"K{len(tickets)}")
        stage.mark(answer.outcome)
        if answer.outcome == FAILED:
            connection.close()  # As Django does at the end of a request.
            time.sleep(0.1)  # A client's back-off, which leaves the server room to start.
        if answer.ticket is not None:
            tickets.append(answer.ticket)
        return answer.ticket is not None

    while not stage.count("stop"):
        stage.wait_until(is_acknowledged, "an acknowledgement")
    return tickets


def all_effects(size):
    return [books.effects(f"K{number}") for number in range(size)]


@pytest.mark.parametrize("mode", [*slow("fast"), "immediate"])
def test_restarting_postgresql_under_load_neither_repeats_nor_loses_a_write(fork, mode):
    with servers.postgresql() as server:
        fork(server.url).call(books.migrate)
        clients = [fork(server.url).start(send_until_told_to_stop) for _ in range(4)]
        for _ in range(2):
            stage.wait(RAN, stage.count(RAN) + 20)
            server.restart(mode)
        stage.wait(RAN, stage.count(RAN) + 20)
        stage.mark("stop")

        acknowledged = [client.result() for client in clients]
        longest = max(acknowledged, key=len)
        effects = fork(server.url).call(all_effects, len(longest))

    assert stage.count(FAILED) >= 2
    assert all(tickets == longest[: len(tickets)] for tickets in acknowledged)
    assert effects == [[("payment", ticket)] for ticket in longest]
