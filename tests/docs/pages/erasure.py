from django.contrib.auth.models import User
from payments.erasure import erase

from django_idempotency.models import IdempotencyKey


def test_only_that_users_keys_are_erased(post, admin_user, client):
    client.force_login(User.objects.create_user("other"))
    post("/payments/", key="erased")
    post("/payments/", key="kept", client=client)
    erase(admin_user)
    assert [row.key for row in IdempotencyKey.objects.all()] == ["kept"]
