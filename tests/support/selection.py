"""The pytest plugin that picks a run's tests. The marks are described in pyproject.toml."""

from collections import defaultdict
from pathlib import Path

import pytest
from django.db import connection

from tests.support.drivers import driver
from tests.support.matrix import RUNS

TESTS = Path(__file__).resolve().parents[1]
RUNS_BY_NAME = {run.name: run for run in RUNS}


def pytest_addoption(parser):
    parser.addoption(
        "--run", choices=RUNS_BY_NAME, help="only this run's tests; DATABASE_URL must match it"
    )
    parser.addoption("--exhaustive", action="store_true", help="also what make test leaves out")


def pytest_ignore_collect(collection_path, config):
    """Don't import a file of which the run takes nothing. Every fork would pay for it too."""
    run = RUNS_BY_NAME.get(config.option.run)
    if run and collection_path.match("test_*.py"):
        path, is_exhaustive = name_of(collection_path), config.option.exhaustive
        if not any(run.takes(path, is_single, is_exhaustive) for is_single in (False, True)):
            return True
    return None


@pytest.hookimpl(tryfirst=True)  # Before -k, which must not change what "thinned" keeps.
def pytest_collection_modifyitems(config, items):
    run, is_exhaustive = RUNS_BY_NAME.get(config.option.run), config.option.exhaustive
    kept = [item for item in items if suits(item, connection.vendor, driver())]
    if run:
        refuse_strays(items)
        kept = [item for item in kept if is_in(run, item, is_exhaustive)]
    if not is_exhaustive:
        name = run.name.removeprefix("sample-") if run else connection.vendor
        kept = list(thin(item for item in kept if is_quick(item, name)))
    chosen = set(kept)
    config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
    items[:] = kept


def name_of(path):
    return path.resolve().relative_to(TESTS).as_posix() if TESTS in path.resolve().parents else ""


def suits(item, vendor, driver):
    return all(
        (value in mark.args or not mark.args) and value not in mark.kwargs.get("but", ())
        for name, value in (("vendors", vendor), ("drivers", driver))
        for mark in item.iter_markers(name)
    )


def refuse_strays(items):
    """Marks that no run satisfies would drop a test without a word."""
    for item in items:
        if not any(is_in(run, item, False) and suits(item, run.vendor, run.driver) for run in RUNS):
            raise pytest.UsageError(f"No run takes {item.nodeid}. Change its marks or move it.")


def is_in(run, item, is_exhaustive):
    return run.takes(name_of(item.path), bool(item.get_closest_marker("single")), is_exhaustive)


def is_quick(item, run_name):
    return all(
        run_name in mark.kwargs.get("but_on", ()) for mark in item.iter_markers("exhaustive")
    )


def thin(items):
    """Of a test marked "thinned", only the cases that bring a parameter value not seen before."""
    seen = defaultdict(set)
    for item in items:
        if mark := item.get_closest_marker("thinned"):
            values = {name: repr(value) for name, value in item.callspec.params.items()}
            per = mark.kwargs.get("per", ())
            group = item.path, item.originalname, *(values[name] for name in per)
            if seen[group].issuperset(values.items()):
                continue
            seen[group].update(values.items())
        yield item
