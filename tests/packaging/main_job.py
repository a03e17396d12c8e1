"""A whole Django project in one script, for an environment with the app and none of its extras.

It prints what it saw, and exits non-zero if a retry posted twice or the purge missed the key.
"""

import json
import sys
from importlib.util import find_spec
from io import StringIO

import django
from django.conf import settings
from django.core.management import call_command
from django.http import JsonResponse
from django.test import Client
from django.urls import path
from django.utils import timezone

import django_idempotency
from django_idempotency import idempotent


@idempotent(required=True)
def create_group(request):
    from django.contrib.auth.models import Group

    group = Group.objects.create(name=f"Group {Group.objects.count() + 1}")
    return JsonResponse({"name": group.name}, status=201)


urlpatterns = [path("groups/", create_group)]


def post(body):
    headers = {"Idempotency-Key": "first"}
    return Client().post("/groups/", body, content_type="application/json", headers=headers)


def command(*arguments):
    call_command(*arguments, stdout=(output := StringIO()))
    return output.getvalue().strip()


def main():
    assert [name for name in ("celery", "rest_framework") if find_spec(name)] == []
    assert django_idempotency.__file__.startswith(sys.prefix)
    settings.configure(
        ALLOWED_HOSTS=["testserver"],
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
        INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "django_idempotency"],
        ROOT_URLCONF=__name__,
        SECRET_KEY="for tests only",
        TEMPLATES=[
            {"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}
        ],
    )
    django.setup()
    from django.contrib.auth.models import Group
    from django.template import engines

    from django_idempotency.models import IdempotencyKey

    command("check", "--fail-level=WARNING")
    command("migrate")

    first, retry, changed = post({"amount": 1}), post({"amount": 1}), post({"amount": 2})
    assert (first.status_code, retry.status_code, changed.status_code) == (201, 201, 422)
    assert retry.content == first.content
    assert retry["Idempotent-Replayed"] == "true"
    assert Group.objects.count() == 1

    templates = engines["django"]
    templates.get_template("django_idempotency/error.html")
    assert "<input" in templates.from_string("{% load idempotency %}{% idempotency_key %}").render()

    assert command("idempotency_purge").startswith("Deleted 0 ")
    IdempotencyKey.objects.update(expires_at=timezone.now())
    assert command("idempotency_purge").startswith("Deleted 1 ")
    print(json.dumps({"replayed": retry.json(), "keys_left": IdempotencyKey.objects.count()}))


if __name__ == "__main__":
    main()
