"""The pytest plugin that picks a run's tests. The marks are described in pyproject.toml."""

from django.db import connection

from tests.support.drivers import driver


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also the tests that are marked slow")


def pytest_collection_modifyitems(config, items):
    kept = [
        item
        for item in items
        if suits(item, connection.vendor, driver())
        and (config.option.all or not item.get_closest_marker("slow"))
    ]
    chosen = set(kept)
    config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
    items[:] = kept


def suits(item, vendor, driver):
    return all(
        (value in mark.args or not mark.args) and value not in mark.kwargs.get("but", ())
        for name, value in (("vendors", vendor), ("drivers", driver))
        for mark in item.iter_markers(name)
    )
