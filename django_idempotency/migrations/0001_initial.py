from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="IdempotencyKey",
            fields=[
                ("id", models.UUIDField(editable=False, primary_key=True, serialize=False)),
                ("scope_digest", models.UUIDField(editable=False)),
                ("namespace", models.TextField(blank=True)),
                ("kind", models.CharField(max_length=16)),
                ("scope", models.TextField(blank=True)),
                ("key", models.CharField(max_length=255)),
                ("endpoint", models.TextField()),
                ("created_at", models.DateTimeField()),
                ("fingerprint", models.BinaryField(null=True)),
                ("steps", models.TextField(blank=True, default="")),
                ("status", models.SmallIntegerField(blank=True, null=True)),
                ("result", models.BinaryField(null=True)),
                ("completed_at", models.DateTimeField(blank=True, null=True)),
                ("expires_at", models.DateTimeField(blank=True, null=True)),
            ],
            options={
                "db_table": "django_idempotency_key",
                "permissions": [("view_stored_result", "Can view stored responses and results")],
                "default_permissions": ("view", "delete"),
                "indexes": [
                    models.Index(fields=["expires_at"], name="idempotency_expires_at"),
                    models.Index(fields=["scope_digest"], name="idempotency_scope_digest"),
                    models.Index(fields=["key"], name="idempotency_key"),
                ],
            },
        ),
    ]
