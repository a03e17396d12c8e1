"""The one job to schedule: relay the outbox, recover halfway operations and purge expired keys."""

from functools import partial

from django_idempotency.core.purge import delete_expired
from django_idempotency.core.upkeep import on_each_database, one_survey
from django_idempotency.databases import key_model
from django_idempotency.outbox.relay import relay

# About how long the relay, the purge and each recovery handler go on. What they leave waits for the
# next run, so that one's backlog does not hold up the others.
SECONDS = 15


def run() -> dict[str, int]:
    """A part that fails does not stop the others. Its error is raised at the end."""
    # It imports our models, and Celery may import this module before Django is ready.
    from django_idempotency.recovery.overdue import recover_overdue

    on_keys = partial(on_each_database, key_model())
    with one_survey():
        try:
            sent = relay(SECONDS).sent
        finally:
            try:
                deleted = on_keys(partial(delete_expired, seconds=SECONDS), "purge")
            finally:  # Recovery is last, because a handler may hang or get the process killed.
                recovered = on_keys(partial(recover_overdue, seconds=SECONDS), "recover in")
    return {"sent": sent, "recovered": sum(recovered), "deleted": sum(deleted)}
