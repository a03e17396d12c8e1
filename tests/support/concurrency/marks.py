"""Marks that the tests of races and crashes share."""

import pytest

# The URLs of entrances.py, and a directory for the events of stage.py.
staged = pytest.mark.usefixtures("staging")
# Real commits. Naming the apps keeps the flush after each test short.
APPS = ["django_idempotency", "tests.testapp"]
commits = pytest.mark.django_db(transaction=True, available_apps=APPS)
# The purge visits every database.
purges = pytest.mark.django_db(transaction=True, available_apps=APPS, databases="__all__")
# SQLite has one write lock, for which a duplicate queues like any other writer.
row_locks = pytest.mark.vendors("postgresql", "mysql")
