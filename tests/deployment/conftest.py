import pytest


@pytest.fixture(autouse=True)
def _allow_own_connections(django_db_blocker):
    """These tests use servers that they start, and never the suite's database."""
    with django_db_blocker.unblock():
        yield
