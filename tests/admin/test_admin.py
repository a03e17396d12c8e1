"""The admin's queries, on every database."""

import re
from datetime import timedelta
from urllib.parse import urlencode

import pytest
from django.contrib import admin
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import path
from django.utils import timezone
from django.utils.datastructures import MultiValueDict

from django_idempotency import current_operation, once
from django_idempotency.admin import listing
from django_idempotency.databases.answers import END_OF_TIME
from django_idempotency.exceptions import OperationAbandoned
from django_idempotency.models import IdempotencyKey, OutboxMessage
from tests.admin.factories import HalfwayKeyFactory, KeyFactory, staff
from tests.factories import CompanyFactory

pytestmark = pytest.mark.django_db(databases=["default", "other"])

LIST = "/admin/django_idempotency/idempotencykey/"


class UsualDatabase:
    def db_for_write(self, model, **hints):
        return "default"


class OneDatabase:
    def allow_migrate(self, alias, app_label, **hints):
        return alias == "default"


@pytest.fixture(autouse=True)
def site(urlconf, client):
    urlconf(path("admin/", admin.site.urls))
    client.force_login(staff("view_idempotencykey", "delete_idempotencykey"))


@pytest.fixture
def listed(client):
    return lambda **query: list(client.get(LIST, query).context["cl"].result_list)


def delete_selected(client, keys, query="", **fields):
    ticked = {"action": "delete_selected", "_selected_action": [key.pk for key in keys]}
    if fields.pop("post", None):
        return confirm(client, client.post(LIST + query, ticked | fields), LIST + query)
    return client.post(LIST + query, ticked | fields)


def confirm(client, page, url):
    """Submit the confirmation page's form, if there is one."""
    fields = MultiValueDict()
    for name, value in re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', page.text):
        fields.appendlist(name, value)
    return client.post(url, dict(fields.lists()), follow=True)


def test_search_finds_the_exact_key_or_the_exact_scope(listed):
    by_key, by_scope = KeyFactory(key="payout:8821"), KeyFactory(scope="payout:8821")
    for near in ("PAYOUT:8821", "payout:88210", "payout:8821 ", "päyout:8821"):
        KeyFactory(key=near, scope=near)
    assert listed(q="payout:8821") == listed(q=" payout:8821") == [by_scope, by_key]
    assert listed(q="payout:") == listed(q="%") == listed(q="' OR ''='") == []


def test_another_namespace_cannot_be_listed_seen_or_deleted(client, listed, settings):
    settings.DJANGO_IDEMPOTENCY = {"NAMESPACE": lambda: "acme"}
    ours = KeyFactory(namespace="acme", key="k")
    theirs = [KeyFactory(namespace=name, key="k") for name in ("Acme", "acme ", "ácme", "")]

    assert listed() == listed(q="k") == listed(q="acme") == [ours]
    for key in theirs:
        for page in ("change", "history", "delete"):
            assert client.get(f"{LIST}{key.pk}/{page}/").status_code == 302
        client.post(f"{LIST}{key.pk}/delete/", {"post": "yes"})
    delete_selected(client, theirs, post="yes")
    delete_selected(client, [ours], post="yes", select_across="1")
    assert set(IdempotencyKey.objects.all()) == set(theirs)


@pytest.mark.parametrize("query", [{}, {"q": "acme"}, {"state": "halfway"}, {"_facets": "1"}])
def test_a_list_counts_nothing_and_loads_no_result(client, query):
    KeyFactory.create_batch(3)
    HalfwayKeyFactory()
    with CaptureQueriesContext(connection) as captured:
        assert client.get(LIST, query).status_code == 200
    ours = [query["sql"] for query in captured if "django_idempotency_key" in query["sql"]]
    assert 0 < len(ours) <= 5
    for sql in ours:
        assert not re.search(r"COUNT\(|\bresult\b|\bsteps\b", sql)
        assert re.search(r"LIMIT|\bid. IN \(", sql)


# 500 scopes, and one key in a thousand halfway. After TRUNCATE, the test's rollback takes the dead
# rows and the statistics with it.
FILL = [
    "TRUNCATE django_idempotency_key",
    """
    INSERT INTO django_idempotency_key (
      id, scope_digest, namespace, kind, scope, key, endpoint, steps, result, created_at, expires_at
    )
    SELECT md5(n::text)::uuid, md5(mod(n, 500)::text)::uuid, '', 'request', mod(n, 500),
      'filler-' || n, 'POST /payouts/', '', repeat('x', 400)::bytea,
      now() - n * interval '1 second',
      CASE WHEN mod(n, 1000) > 0 THEN now() + n * interval '1 second' END
    FROM generate_series(1, 50000) AS n
    """,
    "ANALYZE django_idempotency_key",
]


@pytest.mark.vendors("postgresql")
def test_lists_and_searches_of_a_large_table_go_through_indexes(listed):
    def plan(sql):
        cursor.execute(f"EXPLAIN {sql}")
        return "\n".join(line for (line,) in cursor.fetchall())

    with connection.cursor() as cursor:
        for sql in FILL:
            cursor.execute(sql)
        KeyFactory(scope="acme")
        for query, indexes in [
            ({}, ["idempotency_created_at"]),
            ({"state": "halfway"}, ["idempotency_expires_at"]),
            ({"q": "filler-7"}, ["idempotency_key", "idempotency_scope_digest"]),
            ({"q": "acme"}, ["idempotency_key", "idempotency_scope_digest"]),
        ]:
            with CaptureQueriesContext(connection) as captured:
                assert listed(**query)
            ours = [each["sql"] for each in captured if "django_idempotency_key" in each["sql"]]
            plans = "\n".join(map(plan, ours))
            assert "Seq Scan" not in plans, query
            assert set(indexes) <= set(plans.split()), query


def test_a_long_list_shows_the_latest_and_says_that_it_is_cut(client, listed, monkeypatch):
    keys = KeyFactory.create_batch(6)
    assert "list-is-cut" not in client.get(LIST).text
    monkeypatch.setattr(listing, "MOST_READ", 3)
    monkeypatch.setattr(listing, "MOST_SHOWN", 2)

    assert listed() == listed(q="acme") == [keys[5], keys[4]]
    assert "list-is-cut" in client.get(LIST).text
    assert listed(q=keys[0].key) == [keys[0]]

    delete_selected(client, keys[:1], post="yes")  # Newer keys have pushed it off the list.
    assert set(IdempotencyKey.objects.all()) == set(keys[1:])


def test_each_state_is_named_and_halfway_keys_can_be_listed(client, listed):
    halfway = HalfwayKeyFactory()
    shown = {
        halfway: ["Halfway", "order, charge", "Not before it finishes"],
        KeyFactory(): ["Finished", "POST /payouts/", "201"],
        KeyFactory(expires_at=END_OF_TIME): ["Finished", "Never"],
        KeyFactory(expires_at=timezone.now()): ["Expired"],
        KeyFactory(completed_at=None, result=None): ["Running or failed"],
    }
    for key, texts in shown.items():
        page = client.get(f"{LIST}{key.pk}/change/").text
        assert all(f">{text}<" in page for text in texts)
    assert set(listed()) == set(shown)
    assert listed(state="halfway") == listed(state="halfway", q="acme") == [halfway]


@pytest.mark.parametrize("lookup", ["result__gt", "steps__contains", "endpoint"])
def test_no_other_filter_is_allowed(client, lookup):
    assert client.get(LIST, {lookup: "a"}).status_code == 400


def test_keys_on_another_database_are_seen_and_deleted_there(client, listed, settings):
    settings.DATABASE_ROUTERS = [UsualDatabase()]
    here = KeyFactory.create_batch(2)
    there = [KeyFactory.build(key=key.key, endpoint="POST /there/") for key in here]
    IdempotencyKey.objects.using("other").bulk_create(there)
    carried = "?" + urlencode({"_changelist_filters": "database=other"})

    assert {key.endpoint for key in listed(database="other")} == {"POST /there/"}
    assert "POST /there/" in client.get(f"{LIST}{there[0].pk}/change/{carried}").text
    url = f"{LIST}{there[0].pk}/delete/{carried}"
    assert confirm(client, client.get(url), url).redirect_chain == [(f"{LIST}?database=other", 302)]
    delete_selected(client, there[1:], "?database=other", post="yes")

    assert not IdempotencyKey.objects.using("other").exists()
    assert IdempotencyKey.objects.count() == 2


def test_a_database_that_may_not_hold_keys_is_not_offered(client, settings):
    assert "?database=other" in client.get(LIST).text
    settings.DATABASE_ROUTERS = [OneDatabase()]
    assert "?database=other" not in client.get(LIST).text
    assert client.get(LIST, {"database": "other"}).status_code == 404


def test_deleting_warns_first_and_needs_its_permission(client):
    key = KeyFactory(scope="<b>")
    for page in client.get(f"{LIST}{key.pk}/delete/"), delete_selected(client, [key]):
        assert "an operation can run again" in page.text
        assert "&lt;b&gt;" in page.text
    client.force_login(staff("view_idempotencykey"))
    assert client.post(f"{LIST}{key.pk}/delete/", {"post": "yes"}).status_code == 403
    delete_selected(client, [key], post="yes")
    assert IdempotencyKey.objects.count() == 1


def test_even_a_superuser_cannot_add_or_change(admin_client):
    assert admin_client.get(f"{LIST}add/").status_code == 403
    assert admin_client.post(f"{LIST}{KeyFactory().pk}/change/", {"key": "x"}).status_code == 403


def test_todays_keys_come_before_a_backfill_that_is_kept_for_ever(listed):
    yesterday = timezone.now() - timedelta(days=1)
    backfill = KeyFactory.build_batch(520, created_at=yesterday, expires_at=END_OF_TIME)
    IdempotencyKey.objects.bulk_create(backfill)
    today = KeyFactory()
    assert listed()[0] == today


def test_a_company_is_shown_and_found_by_its_name_or_id(client, listed):
    company, other = CompanyFactory(name="Åse & <Sons>"), CompanyFactory(name="Globex")
    key, _ = (KeyFactory(scope=f"testapp.company:{each.pk}") for each in (company, other))
    KeyFactory(scope="auth.user:gone"), KeyFactory(scope="no.such:1")
    for term in ("Åse & <Sons>", "sons", str(company.pk), key.scope):
        assert listed(q=term) == [key]
    for url in (LIST, f"{LIST}{key.pk}/change/"):
        assert f"Åse &amp; &lt;Sons&gt; ({key.scope})" in client.get(url).text
    assert "name or id of its user or company" in client.get(LIST).text


def test_a_key_is_found_with_its_quotes_and_no_result_is_explained(client, listed):
    key = KeyFactory(key="payout:1")
    assert listed(q='"payout:1"') == listed(q=" “payout:1” ") == [key]
    assert "never have been sent" in client.get(LIST, {"q": "payout:2"}).text
    assert "never have been sent" not in client.get(LIST, {"q": "payout:1"}).text


@once(key=lambda fail: "checkout", resumable=True, ignore_args=["fail"])
def check_out(fail):
    current_operation().step("order", CompanyFactory)
    if fail:
        raise ConnectionError


@pytest.fixture
def halfway(client):
    client.force_login(
        staff("view_idempotencykey", "delete_idempotencykey", "abandon_idempotencykey")
    )
    with pytest.raises(ConnectionError):
        check_out(fail=True)
    return IdempotencyKey.objects.get()


@pytest.mark.parametrize("query", ["", "?state=halfway"])
@pytest.mark.parametrize("action", ["delete", "delete_selected", "abandon"])
def test_a_stale_confirmation_leaves_a_finished_key_alone(client, halfway, action, query):
    url = f"{LIST}{halfway.pk}/delete/" if action == "delete" else LIST + query
    page = client.post(url, {"action": action, "_selected_action": halfway.pk})
    check_out(fail=False)
    assert "Nothing was done to 1 key" in confirm(client, page, url).text
    assert check_out(fail=True) is None  # It replays.


def test_a_halfway_key_can_be_abandoned_with_the_permission(client, halfway):
    ticked = {"action": "abandon", "_selected_action": [halfway.pk, KeyFactory().pk]}
    page = client.post(LIST, ticked)
    assert "This undoes nothing" in page.text
    listing_page = confirm(client, page, LIST).text
    assert ("Abandoned 1 key" in listing_page, ">Abandoned<" in listing_page) == (True, True)
    with pytest.raises(OperationAbandoned):
        check_out(fail=False)
    assert "None of those keys is halfway" in client.post(LIST, ticked, follow=True).text
    client.force_login(staff("view_idempotencykey", "delete_idempotencykey"))
    assert 'value="abandon"' not in client.get(LIST).text


def test_waiting_messages_are_listed_with_their_age_and_error(client):
    then = timezone.now() - timedelta(hours=2)
    for number, namespace in enumerate(["", "other tenant"]):
        OutboxMessage.objects.create(
            id=f"{number:032}",
            namespace=namespace,
            task=f"receipt {number}",
            payload=b"secret",
            created_at=then,
            next_attempt_at=then,
            last_error="OSError: <down>",
        )
    client.force_login(staff("view_outboxmessage"))
    page = client.get("/admin/django_idempotency/outboxmessage/").text
    assert all(text in page for text in ("receipt 0", "2\xa0hours", "OSError: &lt;down&gt;"))
    assert "receipt 1" not in page
