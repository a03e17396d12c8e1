from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounting", "0002_receipts"),
    ]

    operations = [
        migrations.AddField(
            model_name="order",
            name="key",
            field=models.CharField(
                blank=True, default="", max_length=255, verbose_name="idempotency key"
            ),
        ),
    ]
