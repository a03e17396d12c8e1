"""A plugin. It loads before the app registry does, so modules with models are imported late."""

from contextlib import ExitStack

import pytest
from django.db import connection
from django.urls import resolve

from tests.support import servers
from tests.support.concurrency import stage
from tests.support.concurrency.workers import Crowd, Worker, disconnect


@pytest.fixture
def own_connections(django_db_blocker):
    """For a test that uses servers which it starts, and not the suite's database."""
    with django_db_blocker.unblock():
        yield


@pytest.fixture
def staging(settings, tmp_path, own_connections):
    settings.ROOT_URLCONF = "tests.support.concurrency.urls"
    settings.MIDDLEWARE = []
    settings.PROOF_STAGE = tmp_path
    resolve("/view/")  # Loaded once here, and not in every worker.


@pytest.fixture
def configure(monkeypatch):
    """Change this run's database settings for one test and its workers."""

    def change(atomic=False, **options):
        disconnect()
        config = connection.settings_dict
        if connection.vendor == "sqlite":
            mode = "IMMEDIATE" if atomic else None  # As the system check asks.
            options = {"timeout": stage.PATIENCE, "transaction_mode": mode} | options
        monkeypatch.setitem(config, "ATOMIC_REQUESTS", atomic)
        monkeypatch.setitem(config, "OPTIONS", config["OPTIONS"] | options)

    yield change
    disconnect()


@pytest.fixture(params=[False, True], ids=["autocommit", "atomic"])
def atomic(request, configure):
    """Runs the test with ATOMIC_REQUESTS off and on."""
    configure(request.param)
    return request.param


@pytest.fixture
def fork(staging):
    """Makes workers, and kills them when the test ends."""
    with ExitStack() as stack:
        yield lambda url=None: stack.enter_context(Worker(url))


@pytest.fixture
def pair(fork, configure, atomic):
    """A worker to pause, and one to intrude, which on SQLite does not queue for the write lock."""
    paused = fork()
    if connection.vendor == "sqlite":
        configure(atomic, timeout=0, transaction_mode=None)
    return paused, fork()


@pytest.fixture
def crowd(fork):
    return lambda calls, processes=4: Crowd([fork() for _ in range(processes)], calls)


@pytest.fixture(scope="module")
def postgresql_url(django_db_blocker):
    """A server of the module's own, with the tables in place."""
    from tests.support.concurrency import books

    with servers.postgresql() as server:
        with django_db_blocker.unblock(), Worker(server.url) as worker:
            worker.call(books.migrate)
        yield server.url


@pytest.fixture(scope="module")
def web_server(request, postgresql_url, tmp_path_factory):
    from tests.support.concurrency import web

    directory = tmp_path_factory.mktemp("server")
    with web.serve(request.param, postgresql_url, directory) as started:
        yield started


@pytest.fixture
def bookkeeper(web_server, postgresql_url, fork, tmp_path):
    """Gives the running server this test's stage and empty tables. Is a worker on its database."""
    from tests.support.concurrency import books

    link = web_server.process.log.with_name("stage")
    link.unlink(missing_ok=True)
    link.symlink_to(tmp_path)
    worker = fork(postgresql_url)
    worker.call(books.clear)
    yield worker
    stage.release()
    print(web_server.process.output())  # Shown if the test has failed.
