"""A retry whose caller has another scope than at the first attempt, so that its key looks new.

The caller has refreshed its token, or the first attempt logged it in or out. Only a random key can
show that two such requests are one operation: strangers may choose any other key by chance.
"""

from datetime import timedelta

from django_idempotency.core import moves
from django_idempotency.core.hold import Hold
from django_idempotency.core.outcomes import Outcome, Result
from django_idempotency.core.reports import Report
from django_idempotency.core.retries import OtherCaller
from django_idempotency.core.waiting import take_or_refuse
from django_idempotency.databases import table_for
from django_idempotency.databases.answers import Taken
from django_idempotency.formats import journal
from django_idempotency.http.client import Client
from django_idempotency.http.scopes import GUEST, is_random
from django_idempotency.identity import Claim, Scope, identify

ANY_TOKEN = Scope("any token", "")
TOKENS = ("auth:", "anonymous:")  # How the text of a token's scope begins.


def refuse_refreshed_token(claim: Claim) -> None:
    """Refuse a key that another token has used. It may be a stranger's, so there is no replay."""
    if _has_only_a_token(claim):
        scopes = dict(table_for(claim.database).same_text(claim.identity))
        if claim.identity.id not in scopes and any(s.startswith(TOKENS) for s in scopes.values()):
            Report(claim).raised(error := OtherCaller())
            raise error


def lock_out_other_tokens(hold: Hold) -> None:
    """That look cannot see an attempt that is still running, so all tokens also take one row."""
    if _has_only_a_token(hold.claim):
        if moves.mark(_in_scope(hold.claim, ANY_TOKEN), hold.table, timedelta(hours=1)):
            refuse_refreshed_token(hold.claim)  # An attempt has ended, perhaps since we looked.
        hold.count_writes_from_now()


def store_for_next_caller(hold: Hold, result: Result, client: Client) -> None:
    """After a login or a logout, also store the result where the retry will look for it."""
    claim, user = hold.claim, getattr(client.request, "user", None)
    is_stored = result.outcome is not Outcome.ROLLED_BACK and not hold.is_broken()
    if not is_stored or claim.options.scope or not is_random(claim.identity.key):
        return
    # If the new session's cookie arrived, the retry is the new user's. If it did not, the retry
    # has the cookie of a session that has ended, and so is a guest's.
    copies = [_in_scope(claim, Scope.of(user))] if getattr(user, "pk", None) else []
    if session := client.caller.session:
        copies.append(_in_scope(claim, GUEST)._replace(caller={"session": session}))
    for copy in copies:
        is_elsewhere = copy.identity.id != claim.identity.id
        if is_elsewhere and isinstance(answer := take_or_refuse(copy, hold.table), Taken):
            with Hold(copy, hold.table, answer) as other:
                link = {"copy_of": claim.identity.id.hex}  # So that erase() finds every copy.
                other.finish(result, steps=journal.add_notes("", copy.identity.id, link))


def _has_only_a_token(claim: Claim) -> bool:
    scope = claim.identity.scope
    return scope.type in ("auth", "anonymous") and scope != GUEST and is_random(claim.identity.key)


def _in_scope(claim: Claim, scope: Scope) -> Claim:
    _, namespace, kind, _, key, endpoint = claim.identity
    return claim._replace(identity=identify(kind, scope, key, endpoint, namespace), caller={})
