import os
from contextlib import closing

import pytest
from rest_framework.test import APIClient

from demo import breakpoints as demo_breakpoints
from demo import provider as demo_provider
from demo.server import PROJECT, gunicorn
from tests.sample.factories import TokenFactory
from tests.support.databases import url_of


@pytest.fixture
def token(db):
    return TokenFactory()


@pytest.fixture
def company(token):
    return token.user.company


@pytest.fixture
def api(token):
    return APIClient(headers={"Authorization": f"Token {token.key}"})


@pytest.fixture(scope="session")
def running_provider():
    with demo_provider.running() as running:
        yield running


@pytest.fixture
def provider(running_provider, settings, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    settings.PROVIDER_URL = running_provider.url
    running_provider.payments.clear()
    running_provider.calls = 0
    return running_provider


@pytest.fixture(scope="session")
def breakpoints():
    with closing(demo_breakpoints.Breakpoints()) as points:
        yield points


@pytest.fixture(scope="session")
def environment(django_db_setup, running_provider, breakpoints):
    """For a process of the sample project that shares this run's database."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name not in ("ALLOWED_HOSTS", "CELERY_BROKER_URL")
    }
    return inherited | {
        "DATABASE_URL": url_of(),
        "DJANGO_SETTINGS_MODULE": "demo.settings",
        "PROVIDER_URL": running_provider.url,
        "PYTHONPATH": str(PROJECT.parent),
        "no_proxy": "127.0.0.1",
        demo_breakpoints.PORT: str(breakpoints.port),
    }


@pytest.fixture(scope="session")
def server_log(tmp_path_factory):
    return tmp_path_factory.mktemp("gunicorn") / "log"


@pytest.fixture(scope="session")
def running_server(environment, server_log):
    # At this level the log has a line for each request as it arrives.
    verbose = environment | {"GUNICORN_CMD_ARGS": "--log-level=debug"}
    with gunicorn(verbose, server_log) as running:
        yield running


@pytest.fixture
def server(transactional_db, running_server, server_log):
    start = server_log.stat().st_size
    yield running_server
    log = server_log.read_bytes()[start:].decode()
    assert "Traceback" not in log, log[log.index("Traceback") :][:10000]
