from typing import Any

from django.core.management.base import BaseCommand

from django_idempotency.outbox.relay import relay


class Command(BaseCommand):
    help = "Sends the messages that were left in the outbox, on every database that has one."

    def handle(self, *args: Any, **options: Any) -> None:
        sent, waiting = relay()
        if options["verbosity"] > 0:
            self.stdout.write(f"Sent {sent} message(s). {waiting} still waiting.")
