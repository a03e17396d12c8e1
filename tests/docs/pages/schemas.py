"""The django-tenants section of the page on tenants."""

from datetime import timedelta

import pytest
import time_machine
from customers.models import Customer
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import connection
from django.utils import timezone
from django_tenants.utils import tenant_context
from payments.models import Payment
from rest_framework.test import APIClient

from django_idempotency.models import IdempotencyKey


@pytest.mark.django_db
def test_users_with_one_id_in_two_schemas_have_their_own_keys_and_one_purge():
    tenants = [Customer(schema_name=name) for name in ("north", "south")]
    for tenant in tenants:
        tenant.save(verbosity=0)
    for tenant in tenants:
        tenant.domains.create(domain=f"{tenant.schema_name}.test")
        with tenant_context(tenant):
            client = APIClient(headers={"Host": f"{tenant.schema_name}.test"})
            client.force_authenticate(User.objects.create(pk=1))
            data = {"reference": tenant.schema_name, "amount": 500}
            for replayed in (None, "true"):
                response = client.post("/payments/", data, headers={"Idempotency-Key": "key"})
                assert response.json() == {"id": 1, **data}
                assert response.get("Idempotent-Replayed") == replayed
            assert Payment.objects.count() == 1

    connection.set_schema_to_public()
    assert sorted(key.namespace for key in IdempotencyKey.objects.all()) == ["north", "south"]
    with time_machine.travel(timezone.now() + timedelta(days=8)):
        call_command("idempotency_purge", verbosity=0)
    assert not IdempotencyKey._base_manager.exists()
