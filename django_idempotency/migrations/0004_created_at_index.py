from typing import Any

from django.db import migrations, models


class AddIndexWhileServing(migrations.AddIndex):
    """On PostgreSQL a plain CREATE INDEX or DROP INDEX would hold up every request with a key."""

    def database_forwards(self, app_label: str, schema_editor: Any, *states: Any) -> None:
        model = states[1].apps.get_model(app_label, self.model_name)
        if not _can_work_concurrently(schema_editor.connection):
            super().database_forwards(app_label, schema_editor, *states)
        elif self.allow_migrate_model(schema_editor.connection.alias, model):
            # A build that was interrupted leaves an invalid index of this name.
            self.database_backwards(app_label, schema_editor, *reversed(states))
            schema_editor.add_index(model, self.index, concurrently=True)

    def database_backwards(self, app_label: str, schema_editor: Any, *states: Any) -> None:
        connection = schema_editor.connection
        model = states[0].apps.get_model(app_label, self.model_name)
        if not _can_work_concurrently(connection):
            super().database_backwards(app_label, schema_editor, *states)
        elif self.allow_migrate_model(connection.alias, model):
            with connection.cursor() as cursor:
                indexes = connection.introspection.get_constraints(cursor, model._meta.db_table)
            # IF EXISTS alone could find another schema's index on the search_path, and drop that.
            if self.index.name in indexes:
                schema_editor.remove_index(model, self.index, concurrently=True)


def _can_work_concurrently(connection: Any) -> bool:
    return connection.vendor == "postgresql" and not connection.in_atomic_block


class Migration(migrations.Migration):
    atomic = False

    dependencies = [
        ("django_idempotency", "0003_outbox_and_recovery"),
    ]

    operations = [
        AddIndexWhileServing(
            model_name="idempotencykey",
            index=models.Index(fields=["created_at"], name="idempotency_created_at"),
        ),
    ]
