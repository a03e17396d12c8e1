from typing import Any

from django.db import migrations, models


class AddIndexWhileServing(migrations.AddIndex):
    """On PostgreSQL a plain CREATE INDEX would hold up every request that has a key."""

    def database_forwards(self, app_label: str, schema_editor: Any, *states: Any) -> None:
        connection = schema_editor.connection
        model = states[1].apps.get_model(app_label, self.model_name)
        if connection.vendor != "postgresql" or connection.in_atomic_block:
            super().database_forwards(app_label, schema_editor, *states)
        elif self.allow_migrate_model(connection.alias, model):
            if self.index.name in _indexes(connection, model):  # From a build that was interrupted.
                schema_editor.remove_index(model, self.index, concurrently=True)
            schema_editor.add_index(model, self.index, concurrently=True)


def _indexes(connection: Any, model: Any) -> list[str]:
    with connection.cursor() as cursor:
        return list(connection.introspection.get_constraints(cursor, model._meta.db_table))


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
