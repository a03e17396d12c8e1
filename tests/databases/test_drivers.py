"""A run is on the driver that its URL names, and so are the processes that its tests start."""

import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from django.db import connection

from tests.support.concurrency.marks import commits
from tests.support.concurrency.workers import Worker
from tests.support.databases import configured_url, url_of
from tests.support.drivers import DEFAULTS, NAMES, driver

pytestmark = [pytest.mark.database_layer, commits]

SCRIPT = f"import django; django.setup(); import {__name__} as test; print(test.connected_driver())"


@pytest.fixture
def wanted():
    query = parse_qs(urlsplit(configured_url()).query)
    return query["driver"][0] if "driver" in query else DEFAULTS[connection.vendor]


def connected_driver():
    connection.ensure_connection()
    return NAMES[type(connection.connection).__module__.partition(".")[0]]


def test_the_connection_is_made_by_the_chosen_driver(wanted):
    assert connected_driver() == driver() == wanted


def test_so_is_a_forked_workers(wanted):
    with Worker() as worker:
        assert worker.call(connected_driver) == wanted


def test_so_is_a_new_interpreters(wanted):
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"DATABASE_URL": url_of()},
        capture_output=True,
        text=True,
    )
    assert done.stdout.strip() == wanted, done.stderr
