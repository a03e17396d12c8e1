"""The upkeep in a process of its own, which has imported none of the project's code."""

import pytest

from tests.support import servers
from tests.support.deployment.sites import KEYS, Site
from tests.tenants.test_django_tenants import CREATE_TENANTS, tenant_settings

pytestmark = pytest.mark.usefixtures("own_connections")

SHOP = {"MORE_APPS": ["tests.steps.shop"], "ROOT_URLCONF": "tests.steps.shop.urls"}
STRAND = """
from contextlib import suppress
from django.test import Client
from tests.steps.shop import tasks

Client().post("/carts/7/", headers={"Idempotency-Key": "cart"})
tasks.renew.apply()
with suppress(ConnectionError):
    tasks.import_orders()
"""
STRAND_TENANTS = """
from django.test import Client

for name in ("north", "south"):
    for key in ("new", "old"):
        headers = {{"Idempotency-Key": name + key, "Host": f"{{name}}.localhost"}}
        assert Client().post(f"{prefix}/carts/7/", headers=headers).status_code == 503
"""
AS_AN_EARLIER_RELEASE = """
import json
from django_idempotency.models import IdempotencyKey

for key in IdempotencyKey.objects.filter(key__endswith="old"):
    key.steps = json.dumps({{"order": json.loads(key.steps)["order"]}})
    key.namespace = {namespace}
    key.save()
"""
RECOVER_NORTH = """
from django_tenants.utils import schema_context
from django_idempotency.models import IdempotencyKey
from django_idempotency.recovery import recover
from tests.steps.shop.orders import settle

with schema_context("north"):
    print("closed", recover(IdempotencyKey.objects.halfway(), settle))
    IdempotencyKey.objects.filter(key="northold").update(namespace="north")
    print("closed", recover(IdempotencyKey.objects.halfway(), settle))
"""
ERASE_AN_OLD_ROW = """
from django.test import Client, override_settings
from django_tenants.utils import schema_context
from django_idempotency.models import IdempotencyKey

earlier = {"NAMESPACE": "", "SCOPE": lambda request: "ann"}
urls = "tests.support.deployment.project.urls"
with override_settings(DJANGO_IDEMPOTENCY=earlier, ROOT_URLCONF=urls):
    Client().post("/payments/", headers={"Idempotency-Key": "k", "Host": "north.localhost"})
with schema_context("north"):
    keys = IdempotencyKey.objects.for_scope("ann")
    print(keys.get().status, keys.get().response(), keys.erase())
"""


def test_it_finds_the_handlers_of_views_tasks_and_functions(tmp_path):
    site = Site(tmp_path, DATABASES={"default": f"sqlite:///{tmp_path}/db"}, **SHOP)
    site.manage("migrate")
    site.manage("shell", "--command", STRAND)
    assert "recovered 3," in site.manage("idempotency_upkeep", "-v2")
    settled = site.column("SELECT reference FROM testapp_payment ORDER BY id")
    assert settled == ["view in default", "task in default", "function in default"]


def stranded_tenants(directory, server, setting, namespace, prefix="", **more):
    """Two halfway checkouts in each schema, one of them stored with no note of its tenant."""
    site = Site(directory, **tenant_settings(server, setting) | SHOP | more)
    site.manage("migrate_schemas", "--shared", "--run-syncdb")
    script = CREATE_TENANTS + STRAND_TENANTS.format(prefix=prefix)
    site.manage("shell", "--command", script + AS_AN_EARLIER_RELEASE.format(namespace=namespace))
    return site


def orders(site, tenant):
    return site.column(f"SELECT reference FROM {tenant}.testapp_payment ORDER BY id")


@pytest.mark.slow
def test_each_handler_runs_in_its_tenants_schema_and_never_in_a_guessed_one(tmp_path):
    with servers.postgresql() as server:
        site = stranded_tenants(tmp_path, server, {"RECOVER_AFTER": 0}, "''")
        assert "2 overdue halfway operation(s)" in site.manage("idempotency_upkeep")
        for tenant in ("north", "south"):
            assert orders(site, tenant) == [f"view in {tenant}", "open"]

        output = site.manage("shell", "--command", RECOVER_NORTH)
        assert "did not record its tenant" in output
        assert [line for line in output.splitlines() if "closed" in line] == [
            "closed 0",
            "closed 1",
        ]
        assert site.column(f"SELECT key FROM {KEYS} WHERE expires_at IS NULL") == ["southold"]
        assert orders(site, "north") == ["view in north"] * 2

        # Such a row may be another tenant's, so it can be erased but not read.
        output = site.manage("shell", "--command", ERASE_AN_OLD_ROW)
        assert "201 None Erased(erased=1, left=0)" in output


SUBFOLDERS = {
    "prefix": "/clients/{name}.localhost",
    "TENANT_SUBFOLDER_PREFIX": "clients",
    "MIDDLEWARE": ["django_tenants.middleware.TenantSubfolderMiddleware"],
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "more", "is_old_closed"),
    [({}, SUBFOLDERS, True), ({"NAMESPACE": "eu"}, {}, False)],
    ids=["subfolders", "one namespace"],
)
def test_other_ways_to_set_up_tenants(tmp_path, setting, more, is_old_closed):
    with servers.postgresql() as server:
        site = stranded_tenants(tmp_path, server, setting, "key.namespace", **more)
        site.manage("idempotency_upkeep")
        for tenant in ("north", "south"):
            settled = f"view in {tenant}"
            assert orders(site, tenant) == [settled, settled if is_old_closed else "open"]
