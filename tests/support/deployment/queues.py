"""The test's end of a Celery deployment: a real worker, and the Redis that feeds it."""

import json
from contextlib import ExitStack, contextmanager

from celery import Celery
from redis import Redis

CELERY = ["celery", "--app=tests.support.deployment.project.worker"]


class Queue:
    def __init__(self, site, app, redis):
        self.site, self.app, self.redis = site, app, redis
        self.worker = None

    @classmethod
    @contextmanager
    def running(cls, site, broker_url):
        with ExitStack() as stack:
            app = stack.enter_context(Celery(broker=broker_url, set_as_current=False, fixups=[]))
            queue = cls(site, app, stack.enter_context(Redis.from_url(broker_url)))
            queue.start_worker()
            stack.callback(lambda: queue.worker.stop())
            yield queue

    def start_worker(self):
        options = ["--concurrency=2", "--without-gossip", "--without-mingle", "--loglevel=INFO"]
        self.worker = self.site.start(*CELERY, "worker", *options)
        self.worker.wait_for(" ready.")

    def start_beat(self):
        return self.site.start(*CELERY, "beat", f"--schedule={self.site.directory / 'beat'}")

    def send(self, name, task_id=None, **options):
        with self.app.connection_for_write() as connection:
            return self.app.send_task(name, task_id=task_id, connection=connection, **options).id

    def redeliver(self, task_id):
        """Put back the unacknowledged message, as the broker does at its visibility timeout."""
        unacknowledged = self.redis.hgetall("unacked")
        (tag,) = [tag for tag, message in unacknowledged.items() if task_id.encode() in message]
        with self.app.connection_for_write() as connection:
            connection.default_channel.qos.restore_by_tag(tag)

    def order(self, task_id, order):
        self.redis.rpush(f"{task_id}:order", json.dumps(order))

    def next(self, task_id, event):
        report = self.worker.wait_until(lambda: self.redis.lpop(f"{task_id}:{event}"), event)
        return json.loads(report)

    def outcome(self, task_id):
        """How the next delivery ends that does not come back later."""
        while (end := self.next(task_id, "ended"))["state"] == "RETRY":
            pass
        return end

    def has_run_again(self, task_id):
        return bool(self.redis.exists(f"{task_id}:written"))

    def records(self, label):
        return len(self.payments(f"record {label}"))

    def payments(self, task_id):
        return self.site.column("SELECT id FROM testapp_payment WHERE reference = %s", task_id)
