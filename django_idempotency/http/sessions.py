"""Keeping a view's change to the session, so that a replay leaves the client with it too."""

from functools import partial
from typing import Any

from django.contrib import auth
from django.contrib.sessions.backends import signed_cookies
from django.contrib.sessions.backends.base import UpdateError
from django.contrib.sessions.exceptions import SessionInterrupted
from django.db import router
from django.utils.functional import SimpleLazyObject

MISSING = object()


def save(session: Any, first_key: str | None, database: str) -> dict[str, Any]:
    """Save the session with the operation if it can be, and give what ``restore`` needs."""
    # Saving now is safe if it rolls back with the operation, or if no client has its key yet.
    is_in_database = hasattr(session, "model") and router.db_for_write(session.model) == database
    is_new = first_key is None or session.session_key != first_key
    if isinstance(session, signed_cookies.SessionStore) or not (is_in_database or is_new):
        # The middleware saves it after the commit, and the worker may die before that.
        before = dict(type(session)(first_key).items())
        return {"before": session.encode(before), "after": session.encode(dict(session.items()))}
    if not session.is_empty():
        try:
            session.save()
        except UpdateError as error:  # As the middleware does.
            raise SessionInterrupted("The session was ended during the request.") from error
    return {"key": session.session_key}


def restore(request: Any, saved: dict[str, Any]) -> None:
    session = request.session
    if "key" not in saved:
        before, after = session.decode(saved["before"]), session.decode(saved["after"])
        for name in before.keys() | after.keys():
            # Leave alone a value that has been changed since, by the first attempt or another.
            if session.get(name, MISSING) == before.get(name, MISSING) != after.get(name, MISSING):
                session.pop(name, None)
                session.update({name: after[name]} if name in after else {})
        session.modified = True
    elif saved["key"] and session.exists(saved["key"]):
        if session.session_key != saved["key"]:
            request.session = type(session)(saved["key"])
            # It may be a login's. Middleware that looks at the user must see that, too.
            if hasattr(request, "user") and auth.SESSION_KEY in request.session:
                request.user = SimpleLazyObject(partial(auth.get_user, request))
        request.session.modified = True  # So that the middleware sets the cookie.
    else:
        # The session has ended, and a replay must not bring it back. Loading it shows the
        # middleware that it is gone, and the middleware then deletes the cookie.
        session.keys()
