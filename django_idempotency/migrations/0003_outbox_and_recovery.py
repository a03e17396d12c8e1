from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("django_idempotency", "0002_postgresql_functions"),
    ]

    operations = [
        migrations.AlterModelOptions(
            name="idempotencykey",
            options={
                "default_permissions": ("view", "delete"),
                "permissions": [
                    ("view_stored_result", "Can view stored responses and results"),
                    ("abandon_idempotencykey", "Can close a halfway operation as abandoned"),
                ],
            },
        ),
        migrations.CreateModel(
            name="OutboxMessage",
            fields=[
                ("id", models.UUIDField(editable=False, primary_key=True, serialize=False)),
                ("namespace", models.TextField(blank=True)),
                ("schema", models.TextField(blank=True)),
                ("queue", models.CharField(max_length=16)),
                ("task", models.TextField()),
                ("payload", models.BinaryField()),
                ("created_at", models.DateTimeField()),
                ("attempts", models.PositiveIntegerField(default=0)),
                ("next_attempt_at", models.DateTimeField()),
                ("last_error", models.TextField(blank=True)),
            ],
            options={
                "db_table": "django_idempotency_outbox",
                "default_permissions": ("view", "delete"),
                "indexes": [
                    models.Index(fields=["next_attempt_at"], name="idempotency_next_attempt")
                ],
            },
        ),
    ]
