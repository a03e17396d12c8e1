import pytest
from django.contrib.auth.models import Permission, User
from django.test import Client
from django.urls import path
from payments.erasure import erase
from payments.models import Company, Payment
from payments.views import PaymentView, PayrollView

from django_idempotency.models import IdempotencyKey

urlpatterns = [path("payments/", PaymentView.as_view()), path("payroll/", PayrollView.as_view())]

pytestmark = [pytest.mark.urls(__name__), pytest.mark.django_db(databases=["default", "eu"])]


def member(company, permission=None):
    user = User.objects.create_user(f"user {User.objects.count()}")
    user.user_permissions.set(Permission.objects.filter(codename=permission))
    company.members.add(user)
    client = Client()
    client.force_login(user)
    return client


def test_colleagues_share_keys_and_companies_do_not(post):
    ours, theirs = Company.objects.create(), Company.objects.create()
    ids = [post("/payments/", client=member(each)).json()["id"] for each in (ours, ours, theirs)]
    assert ids[0] == ids[1] != ids[2]


def test_a_user_without_a_company_is_refused(post):
    assert post("/payments/").status_code == 403
    assert not Payment.objects.exists()


def test_a_replay_needs_the_permission(post):
    company = Company.objects.create()
    assert post("/payroll/", client=member(company)).status_code == 201
    assert post("/payroll/", client=member(company)).status_code == 403
    assert post("/payroll/", client=member(company, "view_payment")).status_code == 201
    assert Payment.objects.count() == 1


def test_keys_are_in_the_companys_database(post):
    company = Company.objects.create(database="eu")
    post("/payments/", client=member(company))
    assert IdempotencyKey.objects.db_manager("eu").for_scope(company).count() == 1
    assert not IdempotencyKey.objects.exists()


def test_only_that_users_keys_are_erased(post, admin_user, client, settings):
    settings.DJANGO_IDEMPOTENCY = {}
    client.force_login(User.objects.create_user("other"))
    post("/payments/", key="erased")
    post("/payments/", key="kept", client=client)
    erase(admin_user)
    assert {row.key: bool(row.response()) for row in IdempotencyKey.objects.all()} == {
        "erased": False,
        "kept": True,
    }
