"""What a response leaves with its client besides itself: cookies, session, CSRF token, messages.

Middleware adds most of these after the view, so they are not in the response that we store. We
note what the view changed, and a replay makes the same changes for the middleware to send.
"""

import json
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from django.contrib.messages.storage.cookie import MessageDecoder, MessageEncoder
from django.http import HttpResponseBase

from django_idempotency import compat
from django_idempotency.exceptions import ResponseNotKept
from django_idempotency.http import sessions
from django_idempotency.http.scopes import Caller

WITHHELD = (
    "This request was already carried out. Its response set a cookie or a session, which is not "
    "given again for a key that a stranger could guess. Use a random key, such as a UUID."
)


class Client:
    """Made before the view runs, or before its replay."""

    def __init__(self, request: Any, caller: Caller, database: str) -> None:
        self.request, self.caller, self._database = request, caller, database
        self._session_key = getattr(getattr(request, "session", None), "session_key", None)
        # Middleware may have changed the session already. That is not the view's doing.
        self._session_data = (
            deepcopy(dict(request.session.items())) if self._is_modified() else None
        )
        self._csrf_secret = request.META.get("CSRF_COOKIE")
        self._earlier_messages = len(compat.django.added_messages(request))

    def has_changed_session(self) -> bool:
        return self._is_modified() and dict(self.request.session.items()) != self._session_data

    def has_changed_session_key(self) -> bool:
        """As a login or a logout does."""
        return self._is_modified() and self.request.session.session_key != self._session_key

    def changes(self, response: HttpResponseBase) -> dict[str, Any]:
        """What to store with the response. Usually nothing."""
        request, changes = self.request, dict[str, Any]()
        if response.cookies:
            cookies = response.cookies.values()
            changes["cookies"] = [[c.key, c.value, c.coded_value, dict(c)] for c in cookies]
        if "Set-Cookie" in response:
            changes["header"] = response["Set-Cookie"]
        if self.has_changed_session() or (self._is_modified() and not self.caller.is_guessable):
            changes["session"] = sessions.save(request.session, self._session_key, self._database)
        if request.META.get("CSRF_COOKIE") != self._csrf_secret:
            changes["csrf"] = request.META["CSRF_COOKIE"]
        if added := compat.django.added_messages(request)[self._earlier_messages :]:
            changes["messages"] = json.dumps(added, cls=MessageEncoder)
        if changes and self.caller.is_guessable:
            return {"is_withheld": True}
        return changes and changes | {"person": self.caller.person}

    def repeat(self, changes: Mapping[str, Any], response: HttpResponseBase) -> None:
        request = self.request
        if changes.get("is_withheld"):
            raise ResponseNotKept(WITHHELD, original_status=response.status_code)
        # Colleagues who share a scope get each other's responses, but never each other's login.
        if not changes or changes["person"] != self.caller.person:
            return
        for name, value, coded_value, attributes in changes.get("cookies", ()):
            response.cookies[name] = value
            response.cookies[name].set(name, value, coded_value)
            response.cookies[name].update(attributes)
        if "header" in changes:
            response["Set-Cookie"] = changes["header"]
        if "session" in changes and hasattr(request, "session"):
            sessions.restore(request, changes["session"])
        if "csrf" in changes:
            compat.django.set_csrf_secret(request, changes["csrf"])
        if "messages" in changes:
            compat.django.add_messages(request, json.loads(changes["messages"], cls=MessageDecoder))

    def _is_modified(self) -> bool:
        return bool(getattr(getattr(self.request, "session", None), "modified", False))
