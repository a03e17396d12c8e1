from importlib import import_module

from django.apps import AppConfig


class WithCelery(AppConfig):
    name = "tests.support.deployment.project"

    def ready(self):
        import_module(f"{self.name}.worker")
