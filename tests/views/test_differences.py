"""Views made of random actions, run with no key, with a key, and as a retry.

With no key is the yardstick. The only difference allowed is that a failure rolls back.
"""

from contextlib import contextmanager, suppress
from copy import deepcopy
from uuid import uuid4

import pytest
from django.contrib.sessions.models import Session
from django.core.exceptions import PermissionDenied
from django.db import connection, transaction
from django.http import Http404, HttpResponse
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from rest_framework.decorators import api_view
from rest_framework.exceptions import APIException, ValidationError

from django_idempotency import idempotent
from tests.factories import CompanyFactory, PaymentFactory
from tests.support.concurrency.books import query
from tests.testapp.api import is_replay
from tests.testapp.models import Company, Payment


class Undo(Exception): ...


RETURNED = [200, 201, 302, 400, 401, 404, 429, 500, 503]
RAISED = [PermissionDenied, Http404, ValidationError, APIException, ZeroDivisionError]
BLOCKS = ["atomic", "atomic, then undone", "atomic, then set_rollback"]

simple = st.sampled_from(["write", "no row", "lock", "hook", "cookie", "session", "set local"])
actions = st.recursive(
    st.lists(simple, max_size=3),
    lambda inner: st.lists(simple | st.tuples(st.sampled_from(BLOCKS), inner), max_size=4),
    max_leaves=6,
)
# The actions, then those of a block in which the view ends, or None, and how it ends.
programs = st.tuples(actions, st.none() | actions, st.sampled_from(RETURNED + RAISED))


@contextmanager
def block(kind):
    with suppress(Undo), transaction.atomic():
        yield
        if kind.endswith("undone"):
            raise Undo
        transaction.set_rollback(kind.endswith("set_rollback"))


def perform(steps, request, response, depth=0):
    for step in steps:
        if isinstance(step, tuple):
            with block(step[0]):
                perform(step[1], request, response, depth + 1)
        elif step == "write":
            PaymentFactory(reference=f"at depth {depth}")
        elif step == "no row":
            Payment.objects.filter(pk=0).update(amount=1)
        elif step == "lock" and depth:
            Company.objects.select_for_update().get()
        elif step == "hook":
            transaction.on_commit(lambda: PaymentFactory(reference="hook"))
        elif step == "cookie":
            response.set_cookie(f"cookie{len(response.cookies)}", "set")
        elif step == "session":
            request.session["count"] = request.session.get("count", 0) + 1
        elif step == "set local" and depth and connection.vendor == "postgresql":
            query("SET LOCAL app.bypass = 'on'")


def view_for(program):
    before, last_block, end = program

    def finish(response):
        if end in RAISED:
            raise end
        response.status_code = end
        return response

    def view(request):
        perform(before, request, response := HttpResponse())
        if connection.vendor == "postgresql":
            response.write(query("SELECT current_setting('app.bypass', true)")[0][0] or "")
        if last_block is None:
            return finish(response)
        with transaction.atomic():
            perform(last_block, request, response, depth=1)
            return finish(response)

    return view


def observe(api, key, body=None):
    """What the client then has, and the rows that the request left."""
    Payment.objects.all().delete()
    response = api.send(body, key=key)
    cookies = {name: each.value for name, each in api.cookies.items() if name != "sessionid"}
    session = "sessionid" in api.cookies and dict(api.session.items())
    client = response.status_code, response.content, cookies, session
    return client, sorted(Payment.objects.values_list("reference", flat=True)), is_replay(response)


@pytest.mark.parametrize("framework", [lambda view: view, api_view(["POST"])], ids=["plain", "drf"])
def test_a_key_changes_nothing_but_what_the_promise_says(serve, committing, framework):
    CompanyFactory()

    @seed(2026)
    @settings(max_examples=40, deadline=None, database=None, suppress_health_check=[*HealthCheck])
    @given(programs)
    def compare(program):
        view, key, end = framework(idempotent(view_for(program))), str(uuid4()), program[2]
        bare, rows, _ = observe(serve(view, raise_request_exception=False), None)
        status, *_, session = bare
        api = serve(view, raise_request_exception=False)
        no_cookies = deepcopy(api.cookies)

        kept = [] if status >= 500 else rows
        assert observe(api, key) == (bare, kept, False)

        # The response was lost, so the retry comes from a client that has no cookies.
        api.cookies, sessions = deepcopy(no_cookies), Session.objects.count()
        is_rejection = status < 500 and (end in RAISED or status in (401, 429))
        # Under ATOMIC_REQUESTS an exception rolls back the rows, and with them any stored answer.
        is_undone = committing == "atomic_requests" and end in RAISED
        is_stored = status < 500 and not is_undone and (not is_rejection or bool(rows or session))
        assert observe(api, key) == ((bare, [], True) if is_stored else (bare, kept, False))
        assert not is_stored or Session.objects.count() == sessions

        api.cookies = deepcopy(no_cookies)
        corrected = observe(api, key, {"amount": 2})
        if is_stored and not is_rejection:
            assert (corrected[0][0], corrected[1]) == (422, [])
        else:
            assert corrected == (bare, kept, False)

    compare()
