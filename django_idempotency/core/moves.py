"""Keys that an earlier release stores in another row, under django-tenants.

The default namespace is the tenant's schema. In formats 1 and 2 it was empty for every tenant, so
the same key had another id. A retry must find a row that was stored there, and an old worker that
is still running must not find the key free.
"""

from datetime import timedelta

from django_idempotency.core.hold import Hold
from django_idempotency.core.outcomes import Result
from django_idempotency.core.waiting import take_or_refuse
from django_idempotency.databases import Table
from django_idempotency.databases.answers import Finished, Row
from django_idempotency.formats.fingerprints import MOVED
from django_idempotency.identity import Claim, identify
from django_idempotency.options import get_settings

LONGEST_DEPLOY = timedelta(days=7)


def follow(claim: Claim, table: Table) -> Claim:
    """The claim for the old row, if that is in use. Otherwise this marks the old row as moved."""
    _, namespace, kind, scope, key, endpoint = claim.identity
    if not namespace or get_settings().namespace is not None:
        return claim
    former = claim._replace(identity=identify(kind, scope, key, endpoint, namespace=""))
    if former.identity.id in table.held:  # The claim will report this as a key used twice over.
        return former
    row = mark(former, table, LONGEST_DEPLOY)
    return former if row and row.fingerprint != MOVED else claim


def mark(claim: Claim, table: Table, retention: timedelta) -> Row | None:
    """Mark this row as standing for an operation that is stored elsewhere.

    If the row is in use or already marked, this leaves it alone, and gives it.
    """
    claim = claim._replace(options=claim.options.replace(retention=retention))
    answer = take_or_refuse(claim, table)
    if isinstance(answer, Finished):
        return answer.row
    with Hold(claim, table, answer) as hold:
        if hold.row.journal:
            return hold.row
        hold.fingerprint = MOVED
        hold.finish(Result())
    return None
