from types import SimpleNamespace
from uuid import uuid4

import pytest
from celery import Celery
from kombu.transport import memory


@pytest.fixture
def broker(monkeypatch):
    """Celery's in-memory broker: what it has been sent, and a way to turn messages away."""

    def put(channel, queue, raw, **kwargs):
        message = channel.message_to_python(raw)
        args, kwargs, _ = message.decode()
        broker.hook(args)
        if broker.is_down:
            raise ConnectionError("The broker is down.")
        facts = {"args": args, "kwargs": kwargs, "queue": queue}
        broker.sent.append(message.properties | message.headers | facts)

    monkeypatch.setattr(memory.Channel, "_put", put)
    options = {"broker": "memory://", "backend": "cache+memory://", "fixups": []}
    task_class = "celery.contrib.django.task:DjangoTask"
    with Celery(uuid4().hex, set_as_current=False, task_cls=task_class, **options) as app:
        app.conf.task_routes = {"receipt": {"queue": "mail"}}

        @app.task(name="receipt", shared=False)
        def receipt(payment_id, note=None): ...

        yield (
            broker := SimpleNamespace(app=app, receipt=receipt, sent=[], is_down=False, hook=len)
        )
