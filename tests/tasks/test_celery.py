"""IdempotentTask and the purge, under a real worker and beat over Redis."""

import os
import signal
from contextlib import ExitStack
from urllib.parse import urlencode
from uuid import uuid4

import pytest

from django_idempotency.tasks.canvas import with_ids
from tests.support import servers
from tests.support.deployment.queues import Queue
from tests.support.deployment.sites import Site
from tests.support.selection import slow

pytestmark = pytest.mark.usefixtures("own_connections")


@pytest.fixture(scope="module", params=["postgresql", *slow("mariadb", "sqlite")])
def queue(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp(request.param)
    with ExitStack() as stack:
        broker = stack.enter_context(servers.redis())
        if request.param == "sqlite":
            # A duplicate waits this long for the write lock before it is told "in flight".
            # With WAL, the test's own reads hold up no commit.
            options = urlencode({"timeout": 1, "init_command": "PRAGMA journal_mode=WAL"})
            url = f"sqlite:///{directory}/db.sqlite3?{options}"
        else:
            url = stack.enter_context(getattr(servers, request.param)()).url
        site = Site(
            directory,
            DATABASES={"default": url},
            CELERY_BROKER_URL=broker.url,
            CELERY_WORKER_LOST_WAIT=0.1,
            CELERY_BEAT_SCHEDULE={
                "purge": {"task": "django_idempotency.tasks.purge_expired_keys", "schedule": 0.5}
            },
        )
        site.manage("migrate")
        yield stack.enter_context(Queue.running(site, broker.url))


def assert_paid_once(queue, task_id):
    end = queue.outcome(task_id)
    assert end["state"] == "SUCCESS", end
    assert queue.payments(task_id) == [end["result"]]
    assert not queue.has_run_again(task_id)


def test_a_task_whose_process_is_killed_is_redelivered_and_pays_once(queue):
    task_id = queue.send("pay")

    os.kill(queue.next(task_id, "written")["pid"], signal.SIGKILL)

    queue.next(task_id, "written")
    assert queue.payments(task_id) == []
    queue.order(task_id, "finish")
    assert_paid_once(queue, task_id)


def test_a_worker_killed_between_commit_and_acknowledgement_does_not_pay_again(queue):
    task_id = queue.send("pay")
    queue.next(task_id, "written")
    queue.order(task_id, "pause after the commit")
    queue.next(task_id, "committed")

    queue.worker.stop(signal.SIGKILL)
    queue.start_worker()
    queue.redeliver(task_id)

    assert_paid_once(queue, task_id)


def test_a_redelivery_during_the_first_run_comes_back_and_gets_its_result(queue):
    task_id = queue.send("pay")  # It has max_retries=0.
    queue.next(task_id, "written")

    queue.redeliver(task_id)

    assert queue.next(task_id, "ended")["state"] == "RETRY"
    queue.order(task_id, "finish")
    assert_paid_once(queue, task_id)  # The first run,
    assert_paid_once(queue, task_id)  # and the redelivery.


def test_a_redelivery_that_had_to_wait_has_spent_no_retries(queue):
    task_id = queue.send("pay")
    queue.next(task_id, "written")
    queue.redeliver(task_id)
    assert queue.next(task_id, "ended")["state"] == "RETRY"

    queue.order(task_id, "fail")

    assert queue.outcome(task_id) == {"state": "FAILURE", "result": "ProviderDown()"}
    assert queue.next(task_id, "written")["retries"] == 0
    queue.order(task_id, "finish")
    assert_paid_once(queue, task_id)


def test_a_redelivery_after_the_first_run_gets_its_result(queue):
    task_id = queue.send("pay")
    queue.next(task_id, "written")
    queue.order(task_id, "finish")
    assert_paid_once(queue, task_id)

    queue.send("pay", task_id)

    assert_paid_once(queue, task_id)


@pytest.mark.parametrize("name", ["pay-with-retry", "pay-with-autoretry"])
def test_a_tasks_own_retry_rolls_back_and_runs(queue, name):
    task_id = queue.send(name)
    queue.next(task_id, "written")

    queue.order(task_id, "fail")

    assert queue.next(task_id, "written")["retries"] == 1
    assert queue.payments(task_id) == []
    queue.order(task_id, "finish")
    assert_paid_once(queue, task_id)


def test_beat_has_the_worker_purge_expired_keys_and_no_others(queue):
    expired = queue.send("expire-at-once")
    assert queue.outcome(expired)["state"] == "SUCCESS"
    live = queue.send("pay")
    queue.next(live, "written")
    queue.order(live, "finish")
    assert_paid_once(queue, live)
    before = set(queue.site.stored_keys())
    assert {expired, live} <= before

    with queue.start_beat() as beat:
        beat.wait_until(lambda: expired not in queue.site.stored_keys(), "the purge")

    assert set(queue.site.stored_keys()) == before - {expired}


def test_a_callback_survives_a_kill_after_the_commit_and_takes_effect_once(queue):
    label = str(uuid4())
    callback = queue.app.signature("record", [label])
    task_id = queue.send("pay", link=callback)
    queue.next(task_id, "written")
    queue.order(task_id, "pause after the commit")
    os.kill(queue.next(task_id, "committed")["pid"], signal.SIGKILL)
    assert_paid_once(queue, task_id)
    queue.send("pay", task_id, link=callback)
    assert_paid_once(queue, task_id)

    callback_id = with_ids([callback], task_id, "callbacks")[0].id
    assert queue.outcome(callback_id) == queue.outcome(callback_id)  # It was sent twice.
    assert queue.records(label) == 1


def test_a_task_sends_its_follow_up_with_the_attempt_that_commits(queue):
    task_id = queue.send("pay-and-follow-up")
    for order in ("fail", "finish"):
        queue.next(task_id, "written")
        queue.order(task_id, order)
    assert queue.outcome(f"{task_id}-next")["result"] == [1, 1, task_id, task_id]


def test_a_link_error_runs(queue):
    task_id = queue.send("pay", link_error=queue.app.signature("on-error"))
    queue.next(task_id, "written")
    queue.order(task_id, "fail")
    assert queue.next(task_id, "handled") == {"error": "ProviderDown()"}
    queue.outcome(task_id)
    assert queue.records(task_id) == 1


def test_a_redelivered_chunk_commits_each_item_once(queue):
    label = str(uuid4())
    chunk = {"task": queue.app.signature("record"), "it": [[label], [label]]}
    task_id = queue.send("celery.starmap", kwargs=chunk)
    first = queue.outcome(task_id)
    queue.send("celery.starmap", task_id, kwargs=chunk)
    assert (queue.outcome(task_id), queue.records(label)) == (first, 2)
