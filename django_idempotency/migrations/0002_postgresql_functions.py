from typing import Any

from django.db import migrations

from django_idempotency.databases.postgresql_functions import SAVE, TAKE


class RunSQLOnPostgreSQL(migrations.RunSQL):
    def database_forwards(self, app_label: str, schema_editor: Any, *states: Any) -> None:
        if schema_editor.connection.vendor == "postgresql":
            super().database_forwards(app_label, schema_editor, *states)


class Migration(migrations.Migration):
    dependencies = [("django_idempotency", "0001_initial")]

    # Going back leaves the functions, which harm nothing, for any new worker that still runs.
    operations = [
        RunSQLOnPostgreSQL(
            [SAVE, TAKE], migrations.RunSQL.noop, hints={"model_name": "idempotencykey"}
        )
    ]
