"""What the form does that needs no browser."""

from accounting.models import Invoice
from tests.sample.factories import InvoiceBody, UserFactory

FORM = "/invoices/new/"


def submit(client, key, **values):
    return client.post("/invoices/", InvoiceBody(vat_rate=20, idempotency_key=key, **values))


def test_logging_in_leads_to_the_form(client, db, settings):
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
    user = UserFactory()
    user.set_password("correct horse")
    user.save()
    assert "Log in" in client.get(FORM, follow=True).text
    login = {"username": user.username, "password": "correct horse"}
    assert 'name="idempotency_key"' in client.post("/login/", login, follow=True).text


def test_the_form_needs_a_user_with_a_company(client, db):
    assert submit(client, "k").url.startswith("/login/")
    client.force_login(UserFactory(company=None))
    assert client.get(FORM).status_code == submit(client, "k").status_code == 403
    assert not Invoice.objects.exists()


def test_an_order_that_has_an_invoice_is_an_error_on_the_form(client, db):
    client.force_login(UserFactory())
    submit(client, "first", order="PO-1")
    assert "This order already has invoice 1." in submit(client, "second", order="PO-1").text
    assert submit(client, "third", order="PO-2").url == "/invoices/2/"


def test_another_companys_invoice_is_not_shown(client, db):
    client.force_login(UserFactory())
    page = submit(client, "k").url
    assert client.get(page).status_code == 200
    client.force_login(UserFactory())
    assert client.get(page).status_code == 404


def test_a_submission_after_the_session_has_expired_is_explained_and_kept(client, db):
    assert "You were logged out" in client.get(submit(client, "mine", customer="Initech").url).text
    client.force_login(UserFactory())
    page = client.get(FORM).text
    assert ('value="Initech"' in page, 'value="mine"' in page) == (True, True)
    assert 'value="Initech"' not in client.get(FORM).text


def test_a_user_with_no_company_is_told_so_and_can_log_out(client, db):
    client.force_login(UserFactory(company=None))
    page = client.get(FORM).text
    assert ("belongs to no company" in page, "Log out" in page) == (True, True)
    assert client.post("/logout/").url == "/login/"
    assert client.get(FORM).status_code == 302


def test_the_list_has_the_companys_own_invoices(client, db):
    for customer in ("Theirs", "Ours"):
        client.force_login(UserFactory())
        submit(client, "k", customer=customer)
    page = client.get("/invoices/").text
    assert ("Ours" in page, "Theirs" in page) == (True, False)
