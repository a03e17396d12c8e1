"""A Celery app with no Django. As a worker, it writes down the id of each task that it runs."""

import os

from celery import Celery
from celery.signals import task_prerun
from kombu import Exchange, Queue, binding
from kombu.common import Broadcast

TOPIC = Exchange("news", "topic")
QUEUES = [
    Queue("celery"),
    Queue("idle", Exchange("idle"), "idle", max_priority=9),
    Queue("topical", TOPIC, "news.#"),
    Queue("bound", [binding(TOPIC, "sport.#")]),
    Queue(
        "full",
        Exchange("full"),
        "full",
        max_length=10,
        queue_arguments={"x-overflow": "reject-publish"},
    ),
    Broadcast("everyone"),
]


def make_app(broker, backend=None, **settings):
    app = Celery("counted", broker=broker, backend=backend, set_as_current=False, fixups=[])
    app.conf.update(task_queues=QUEUES, accept_content=["json", "pickle"], **settings)

    @app.task(name="echo", shared=False, lazy=False)
    def echo(value):
        return value

    @app.task(name="show", shared=False, lazy=False, serializer="pickle")
    def show(value):
        return repr(value)

    return app


def note(task_id, **kwargs):
    with open(os.environ["RECEIVED"], "a") as file:
        print(task_id, file=file)


if __name__ == "__main__":
    task_prerun.connect(note)
    options = ["--queues=celery", "--pool=solo", "--without-gossip", "--without-mingle"]
    app = make_app(os.environ["BROKER"], os.environ["BACKEND"], worker_enable_remote_control=False)
    app.set_current()
    app.worker_main(["worker", "--loglevel=INFO", *options])
