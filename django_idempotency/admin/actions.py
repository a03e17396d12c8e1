"""Recovering, abandoning and deleting keys. Each applies only to a key that is still as shown."""

from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.models import CHANGE, DELETION, LogEntry
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest
from django.template.response import TemplateResponse

from django_idempotency import recovery
from django_idempotency.admin import previews, search
from django_idempotency.core.reports import logger
from django_idempotency.databases import table_for
from django_idempotency.formats.digests import digest
from django_idempotency.models import IdempotencyKey


def offered(key: IdempotencyKey) -> list[str]:
    """The actions that apply to this key, the safest first."""
    if key.state not in ("halfway", "recovering"):
        return ["delete"]
    return ["recover", "abandon", "delete"] if recovery.has_handler(key) else ["abandon", "delete"]


def _action(name: str, label: str, done: str) -> Any:
    """An admin action that needs the permission of this name, and asks before it acts."""

    @admin.action(description=label, permissions=[name])
    def act(keys_admin: Any, request: HttpRequest, chosen: Any) -> TemplateResponse | None:
        keys = list(chosen.defer("result")[: keys_admin.list_per_page])
        may_delete = all(keys_admin.has_delete_permission(request, key) for key in keys)
        if not all(map(search.is_own, keys)) or (name == "delete" and not may_delete):
            raise PermissionDenied
        stamps = {_stamp(key): key for key in keys if name in offered(key)}
        if not request.POST.get("post"):
            context = keys_admin.admin_site.each_context(request)
            context.update(opts=keys_admin.opts, media=keys_admin.media, title=f"{label}?")
            page = "admin/django_idempotency/idempotencykey/confirm.html"
            return TemplateResponse(request, page, context | {"action": name, "stamps": stamps})
        shown = request.POST.get("shown", "").split()
        count = sum(_try(name, request, stamps[stamp]) for stamp in stamps if stamp in shown)
        if count:
            messages.success(request, f"{done} {count} key(s).")
        if left := max(len(shown), len(stamps)) - count:
            why = "They failed, are in use, or have changed since they were shown."
            messages.warning(request, f"{left} key(s) were not {done.lower()}. {why}")
        return None

    act.__name__ = f"{name}_selected"  # So delete_selected takes the place of Django's.
    return act


def _stamp(key: IdempotencyKey) -> str:
    fingerprint = bytes(key.fingerprint or b"").hex()
    times = str(key.created_at), str(key.completed_at)
    return digest(key.id.hex, *times, key.steps, fingerprint).hex()[:16]


def _try(name: str, request: HttpRequest, key: IdempotencyKey) -> bool:
    try:
        if name == "delete":
            return _delete(request, key)
        if is_closed := (recovery.recover_now if name == "recover" else recovery.abandon)(key):
            _log(name, request, key)
        return is_closed
    except Exception as error:  # One handler's failure must not hide what the others did.
        logger.exception("Could not %s key %r, scope %r", name, key.key, key.scope)
        messages.error(request, f"Could not {name} “{key}”: {type(error).__name__}. See the log.")
        return False


def _delete(request: HttpRequest, key: IdempotencyKey) -> bool:
    table = table_for(str(key._state.db))
    with table.locking(table.keys().filter(id=key.id).defer("result"), 1) as locked:
        if is_same := list(map(_stamp, locked)) == [_stamp(key)]:
            _log("delete", request, key)
            key.delete(using=key._state.db)
    return is_same


def _log(name: str, request: Any, key: IdempotencyKey) -> None:
    """Say what the key was, in our log and in the admin's, which outlives the key."""
    was = f"{key.state}, {key.endpoint!r}, scope {key.scope!r}, steps {key.finished_steps}"
    logger.warning("User %r chose to %s key %r: %s", request.user.pk, name, key.key, was)
    message: list[object] = [{"changed": {"fields": [f"by choosing to {name} it. It was {was}"]}}]
    if name == "delete":  # Otherwise the key keeps the results, where erase() can reach them.
        # The history page needs only the view permission, and does not print this entry.
        message.append({"steps": previews.steps_for_log(key)})
    flag = DELETION if name == "delete" else CHANGE
    LogEntry.objects.log_actions(request.user.pk, [key], flag, message)


RECOVER = _action("recover", "Recover now", "Recovered")
ABANDON = _action("abandon", "Abandon", "Abandoned")
DELETE = _action("delete", "Delete", "Deleted")
