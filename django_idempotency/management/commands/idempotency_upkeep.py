from typing import Any

from django.core.management.base import BaseCommand

from django_idempotency import upkeep


class Command(BaseCommand):
    help = "Relays the outbox, recovers halfway operations and purges keys. Run it every minute."

    def handle(self, *args: Any, **options: Any) -> None:
        counts = upkeep.run()
        if options["verbosity"] > 1:  # Cron would mail this line every minute.
            self.stdout.write(", ".join(f"{what} {count}" for what, count in counts.items()))
