import os

from django.apps import AppConfig
from django.db.models.signals import post_save

from demo import breakpoints


class DemoConfig(AppConfig):
    name = "demo"

    def ready(self) -> None:
        if breakpoints.PORT in os.environ:
            for model in ("Invoice", "Charge", "Payout", "Receipt", "SettlementBatch"):
                post_save.connect(breakpoints.report, sender=f"accounting.{model}")
