from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [
        ("django_idempotency", "0005_take_without_waiting"),
    ]

    operations = [
        migrations.AlterModelOptions(
            name="idempotencykey",
            options={
                "default_permissions": ("view", "delete"),
                "permissions": [
                    ("view_stored_result", "Can view stored responses and results"),
                    ("abandon_idempotencykey", "Can close a halfway operation as abandoned"),
                    ("recover_idempotencykey", "Can run a halfway operation's recovery handler"),
                ],
            },
        ),
        migrations.AlterModelOptions(
            name="outboxmessage",
            options={
                "default_permissions": ("view", "delete"),
                "permissions": [("send_outboxmessage", "Can send a waiting message now")],
            },
        ),
    ]
