"""Deleting and abandoning keys. Each applies only to a key that is still as it was shown."""

from collections.abc import Callable
from typing import Any, NamedTuple

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse

from django_idempotency import recovery
from django_idempotency.databases import table_for
from django_idempotency.formats.digests import digest
from django_idempotency.models import IdempotencyKey


class Action(NamedTuple):
    name: str
    title: str
    warning: str
    done: str
    # It gets a key that was as shown a moment ago, and says whether it has acted on it.
    apply: Callable[[Any, HttpRequest, IdempotencyKey], bool]


def confirm_or_apply(
    admin: Any, request: HttpRequest, keys: list[IdempotencyKey], action: Action
) -> HttpResponse | None:
    if not request.POST.get("post"):
        context = {
            **admin.admin_site.each_context(request),
            "opts": admin.opts,
            "media": admin.media,
            "title": action.title,
            "action": action.name,
            "warning": action.warning,
            "keys": [(key, admin.state(key)) for key in keys],
            "shown": " ".join(map(_stamp, keys)),
        }
        page = "admin/django_idempotency/idempotencykey/confirm.html"
        return TemplateResponse(request, page, context)
    shown = request.POST.get("shown", "").split()
    done = sum(_stamp(key) in shown and action.apply(admin, request, key) for key in keys)
    if done:
        admin.message_user(request, f"{action.done} {done} key(s).", messages.SUCCESS)
    if left := max(len(shown), len(keys)) - done:
        text = (
            f"Nothing was done to {left} key(s), which are in use or have changed since they were "
            "shown. Look at them again."
        )
        admin.message_user(request, text, messages.WARNING)
    return None


def _stamp(key: IdempotencyKey) -> str:
    fingerprint = bytes(key.fingerprint or b"").hex()
    times = str(key.created_at), str(key.completed_at)
    return digest(key.id.hex, *times, key.steps, fingerprint).hex()[:16]


def _delete(admin: Any, request: HttpRequest, key: IdempotencyKey) -> bool:
    table = table_for(str(key._state.db))
    with table.locking(table.keys().filter(id=key.id).defer("result"), 1) as locked:
        if list(map(_stamp, locked)) != [_stamp(key)]:
            return False
        admin.log_deletions(request, [key])
        admin.delete_model(request, key)
    return True


def _abandon(admin: Any, request: HttpRequest, key: IdempotencyKey) -> bool:
    if is_closed := recovery.close(key, None):
        admin.log_change(request, key, "Closed as abandoned.")
    return is_closed


DELETE = Action(
    "delete_selected",
    "Delete these keys?",
    "Once its key is deleted, an operation can run again. A retry will repeat it, with any steps "
    "that it has finished, even if it is a payment that went through. To stop a halfway operation, "
    "close it as abandoned instead.",
    "Deleted",
    _delete,
)
ABANDON = Action(
    "abandon",
    "Close these operations as abandoned?",
    "A retry will then be told to start again with a new key. This undoes nothing: the finished "
    "steps stand, so refund or cancel what they did afterwards.",
    "Abandoned",
    _abandon,
)
