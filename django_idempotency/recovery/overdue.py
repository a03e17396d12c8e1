"""Recovery as a part of the upkeep: each halfway operation goes to its declared handler."""

import re
import time
from collections import defaultdict
from random import random

from django.utils import timezone

from django_idempotency.core.reports import logger
from django_idempotency.databases import Table
from django_idempotency.options import get_settings
from django_idempotency.recovery.closing import try_to_close
from django_idempotency.recovery.declared import declared_for

NO_HANDLER = (
    "%d overdue halfway operation(s) in the database %r have no recovery handler that can run "
    "here, such as %r, key %r. Declare one, or close them with recover() or in the admin."
)
ID_IN_PATH = re.compile(r"/(\d+|[\da-f-]{32,})\b")


def recover_overdue(table: Table, seconds: float) -> int:
    """Gives the number closed. Each handler gets about this long, and at least one key."""
    spent, out_of_time = defaultdict[str, float](float), set[str]()
    closed, orphans, failure, now = 0, [], None, timezone.now()
    keys = table.keys().filter(expires_at=None).order_by("created_at")
    # Keys on which a handler has failed come last, in any order, so that none blocks another.
    for key in sorted(keys, key=lambda key: key.state == "recovering" and random()):
        # To look up the handlers of a whole backlog in every run would take quadratic time.
        if (route := ID_IN_PATH.sub("/<id>", key.endpoint)) in out_of_time:
            continue
        try:
            declared = declared_for(key)
        except Exception as error:
            declared, failure = None, error
        if now - key.created_at < (declared or get_settings()).options.recover_after:
            continue
        if not declared:
            orphans.append(key)
            continue
        handler, started = repr(declared.options.recover), time.monotonic()
        if spent[handler] <= seconds:
            closed += try_to_close(key, declared)
            spent[handler] += time.monotonic() - started
        if spent[handler] > seconds:
            out_of_time.add(route)
    if orphans:
        details = len(orphans), table.connection.alias, orphans[-1].endpoint, orphans[-1].key
        logger.warning(NO_HANDLER, *details, exc_info=failure)
    return closed
