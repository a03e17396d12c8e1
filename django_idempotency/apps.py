from django.apps import AppConfig
from django.core.checks import register


class IdempotencyConfig(AppConfig):
    name = "django_idempotency"
    verbose_name = "Idempotency"

    def ready(self) -> None:
        from django_idempotency import checks

        register(checks.check_configuration, self.name)
        register(checks.check_deployment, self.name, deploy=True)
