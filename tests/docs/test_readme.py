"""A new user follows the README, with its own commands."""

import json

from tests.docs.manual import README, commands, examples
from tests.support.processes import Process, free_port, is_listening
from tests.support.programs import program

EXPIRE = """
from django.utils import timezone
from django_idempotency.models import IdempotencyKey
IdempotencyKey.objects.filter(key="{key}").update(expires_at=timezone.now())
"""
RUN_THE_SCHEDULE = """
from celery import Celery
app = Celery()
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks(force=True)
for entry in app.conf.beat_schedule.values():
    print("purged", app.tasks[entry["task"]].apply().get()["deleted"])
"""


def test_a_new_project_gets_a_protected_endpoint_and_its_upkeep(project, tmp_path):
    program("curl")
    *_, serve, curl = commands(README, "Protect an endpoint")
    port = free_port()

    def send(old="", new=""):
        command = curl.replace(old, new).replace(":8000", f":{port}")
        head, _, body = project.run(f"{command} --silent").partition("\n\n")
        return int(head.split()[1]), "Idempotent-Replayed: true" in head, json.loads(body).get("id")

    def shell(code):
        project.append("script.py", code)
        return project.run('python manage.py shell -c "$(cat script.py)" && rm script.py')

    command = [*serve.split(), "--noreload", f"127.0.0.1:{port}"]
    with Process(command, tmp_path / "log", cwd=project.directory, env=project.environment) as web:
        web.wait_until(lambda: is_listening(port), "it listens")
        assert send() == (201, False, 1)
        assert send() == (201, True, 1)
        assert send("amount=500", "amount=600") == (422, False, None)
        assert send("Idempotency-Key", "Other-Header") == (400, False, None)
        assert send("order-17:payment", "new") == (201, False, 2)

    [cron] = [each.code for each in examples(README) if "idempotency_upkeep" in each.code]
    shell(EXPIRE.format(key="order-17:payment"))
    assert "deleted 1" in project.run(cron.partition(".venv/bin/")[2] + " -v2")
    assert "purged 1" in shell(EXPIRE.format(key="new") + RUN_THE_SCHEDULE)
