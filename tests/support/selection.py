"""The pytest plugin that applies the marks of pyproject.toml, and adds some to select by."""

import pytest
from django.db import connection

from tests.support.drivers import driver

DATABASE_FIXTURES = {"db", "transactional_db", "live_server"}


def slow(*values):
    """These values of a parameter, each marked slow: ``["postgresql", *slow("mariadb")]``."""
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also the tests that are marked slow")


def pytest_configure(config):
    for mark in (
        "uses_database: added to a test that uses the database which DATABASE_URL names",
        "own_processes: added to a test that forks workers or starts servers",
        "only_elsewhere: added to a test whose marks rule out PostgreSQL with psycopg",
    ):
        config.addinivalue_line("markers", mark)


@pytest.hookimpl(tryfirst=True)  # Before -m looks at the marks.
def pytest_collection_modifyitems(config, items):
    kept, dropped = [], []
    for item in items:
        if item.get_closest_marker("django_db") or DATABASE_FIXTURES & set(item.fixturenames):
            item.add_marker("uses_database")
        if "own_connections" in item.fixturenames:
            item.add_marker("own_processes")
        if not suits(item, "postgresql", "psycopg"):
            item.add_marker("only_elsewhere")
        is_wanted = config.option.all or not item.get_closest_marker("slow")
        (kept if is_wanted and suits(item, connection.vendor, driver()) else dropped).append(item)
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept


def suits(item, vendor, driver):
    return all(
        (value in mark.args or not mark.args) and value not in mark.kwargs.get("but", ())
        for name, value in (("vendors", vendor), ("drivers", driver))
        for mark in item.iter_markers(name)
    )
