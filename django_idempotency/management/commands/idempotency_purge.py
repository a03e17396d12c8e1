from typing import Any

from django.core.management.base import BaseCommand

from django_idempotency.core.purge import purge
from django_idempotency.outbox.relay import relay


class Command(BaseCommand):
    help = "Deletes expired idempotency keys, in short batches, on every database that holds any."

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            deleted, unfinished = purge()
        finally:
            relay()  # A project that has scheduled only the purge must not lose tasks.
        if options["verbosity"] > 0:
            self.stdout.write(f"Deleted {deleted} expired idempotency key(s).")
            if unfinished:
                self.stdout.write(f"Kept {unfinished} unfinished operation(s) for recovery.")
