"""What the scenes play on: the database, two new companies, the provider and the server."""

import os
import secrets
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import django
from django.core.management import call_command
from django.db import connection

from demo import breakpoints, provider, server
from demo.client import Client


class Tenant(NamedTuple):
    id: int
    api: Client
    webhook_secret: str


class Stage(NamedTuple):
    acme: Tenant
    globex: Tenant
    breakpoints: breakpoints.Breakpoints
    provider: provider.Provider
    # For commands that share the server's database and breakpoints.
    environment: dict[str, str]
    directory: Path


@contextmanager
def set_up(directory: Path, log: Path) -> Iterator[Stage]:
    os.environ["DJANGO_SETTINGS_MODULE"] = "demo.settings"
    os.environ.pop("ALLOWED_HOSTS", None)
    os.environ.pop("CELERY_BROKER_URL", None)  # So a task runs in the process that sends it.
    django.setup()
    call_command("migrate", verbosity=0)
    with provider.running() as stand_in, closing(breakpoints.Breakpoints()) as points:
        environment = os.environ | {
            "PROVIDER_URL": stand_in.url,
            "no_proxy": "127.0.0.1",
            breakpoints.PORT: str(points.port),
        }
        with server.gunicorn(environment, log) as web:
            print(f"gunicorn, {server.WORKERS} workers, {connection.display_name}: {web.url}")
            acme, globex = _new_tenant("Acme", web.port), _new_tenant("Globex", web.port)
            yield Stage(acme, globex, points, stand_in, environment, directory)


def _new_tenant(name: str, port: int) -> Tenant:
    """Each run has companies of its own, so it starts with empty books and unused keys."""
    from rest_framework.authtoken.models import Token

    from accounts.models import Company, User

    secret = f"whsec_{secrets.token_hex(16)}"
    company = Company.objects.create(name=f"{name} (demo)", stripe_webhook_secret=secret)
    user = User.objects.create_user(f"demo-{secrets.token_hex(8)}", company=company)
    return Tenant(company.pk, Client(port, Token.objects.create(user=user).key), secret)
