from django.apps import AppConfig
from django.core.checks import register
from django.db.models.signals import post_migrate

from django_idempotency.databases.postgresql_functions import install_if_missing


class IdempotencyConfig(AppConfig):
    name = "django_idempotency"
    verbose_name = "Idempotency"

    def ready(self) -> None:
        from django_idempotency import checks

        register(checks.check_configuration, self.name)
        register(checks.check_deployment, self.name, deploy=True)
        post_migrate.connect(install_if_missing, sender=self)
