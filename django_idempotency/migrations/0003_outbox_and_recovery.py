from django.db import migrations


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
    ]
