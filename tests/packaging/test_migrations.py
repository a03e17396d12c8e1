import pytest
from django.core.management import call_command


@pytest.mark.django_db(databases="__all__")
def test_no_migration_is_missing(capsys):
    call_command("makemigrations", "django_idempotency", check=True, dry_run=True)

    assert "No changes detected" in capsys.readouterr().out
