"""Without its database, no entrance runs its work."""

import socket

import pytest
from django.db import connection

from tests.support.concurrency import stage
from tests.support.concurrency.entrances import CALLS, FAILED, VIEWS, send
from tests.support.concurrency.marks import staged
from tests.support.drivers import driver

pytestmark = [staged, pytest.mark.database_layer]


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:  # Bound and not listening, so connections are refused.
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


def send_to_nowhere(port, path):
    config = connection.settings_dict
    config.update(HOST="127.0.0.1", PORT=port)
    if connection.vendor == "sqlite":
        config["NAME"] = path
    if pool := config["OPTIONS"].get("pool"):
        config["OPTIONS"]["pool"] = pool | {"timeout": 0.02}
    return [send(entrance) for entrance in VIEWS + CALLS]


@pytest.mark.usefixtures("atomic")
def test_with_the_database_down_no_work_starts(fork, closed_port, tmp_path):
    answers = fork().call(send_to_nowhere, closed_port, str(tmp_path / "missing" / "db"))

    assert {answer.outcome for answer in answers} == {FAILED}
    expected = "DatabaseError" if driver() == "mysql-connector" else "OperationalError"
    assert all(expected in answer.error for answer in answers), answers
    assert stage.count("started") == 0
