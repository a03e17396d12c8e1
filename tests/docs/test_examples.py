"""Each page's examples are added to the README's project, and the tests in pages/ run there."""

import shutil
from pathlib import Path

import django
import pytest

from tests.docs.manual import DOCS, README, commands, examples
from tests.support import servers
from tests.support.programs import program
from tests.support.selection import slow

PAGES = Path(__file__).with_name("pages")
SETTINGS = "mysite/settings.py"

TESTED = sorted(
    page.stem
    for page in DOCS.glob("*.rst")
    if (PAGES / f"{page.stem.replace('-', '_')}.py").exists()
)

THEIR_API = """
from django.contrib.auth import login
from django.urls import path
from rest_framework.decorators import api_view
from rest_framework.generics import CreateAPIView
from rest_framework.response import Response
from payments.serializers import PaymentSerializer

@api_view(["POST"])
def log_in(request):
    login(request._request, request.user, "django.contrib.auth.backends.ModelBackend")
    return Response()

create = CreateAPIView.as_view(serializer_class=PaymentSerializer)
urlpatterns = [path("payments/", create), path("login/", log_in, name="login")]
"""
# The files that a page takes its reader to have.
READERS_OWN = {
    "adopting": {"payments/urls.py": THEIR_API},
    "other-apis": {"payments/provider.py": ""},
}

DJANGO_TENANTS = """
DATABASES["default"] = {{
    "ENGINE": "django_tenants.postgresql_backend",
    "HOST": "127.0.0.1",
    "PORT": {port},
    "NAME": "postgres",
    "USER": "postgres",
}}
DATABASE_ROUTERS = ["django_tenants.routers.TenantSyncRouter"]
MIDDLEWARE.insert(0, "django_tenants.middleware.main.TenantMainMiddleware")
SHARED_APPS = ["django_tenants", "customers", "django_idempotency"]
TENANT_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "payments"]
INSTALLED_APPS += ["django_tenants", "customers"]
TENANT_MODEL, TENANT_DOMAIN_MODEL = "customers.Customer", "customers.Domain"
ALLOWED_HOSTS = ["*"]
"""
CUSTOMERS = """
from django_tenants.models import DomainMixin, TenantMixin
class Customer(TenantMixin): pass
class Domain(DomainMixin): pass
"""


def run_tests(project, name, options=""):
    project.append("conftest.py", (PAGES / "fixtures.py").read_text())
    for file in PAGES.glob(f"{name}*.py"):  # A section may have a file, such as views_ninja.py.
        shutil.copy(file, project.directory / f"test_{file.name}")
    project.append(SETTINGS, 'PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]')
    project.environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    project.run(f"python -m pytest -q -p pytest_django.plugin --ds mysite.settings {options}")


# django.tasks came with Django 6.0.
RUNNABLE = [page for page in TESTED if page != "django-tasks" or django.VERSION >= (6, 0)]


# Each page takes a project of its own. make test has the README's, and that of "views".
@pytest.mark.parametrize("page", ["views", *slow(*(each for each in RUNNABLE if each != "views"))])
def test_a_pages_examples_behave_as_it_says(project, page):
    [make_key] = commands(DOCS / "production.rst", "Encryption")
    project.environment["IDEMPOTENCY_ENCRYPTION_KEYS"] = project.run(make_key).strip()
    name = page.replace("-", "_")
    # What the page takes its reader's settings to have already.
    if (given := PAGES / f"{name}.settings").exists():
        project.append(SETTINGS, given.read_text())
    for file, code in READERS_OWN.get(page, {}).items():
        project.append(file, code)
    project.add(each for each in examples(DOCS / f"{page}.rst") if each.section != "django-tenants")
    run_tests(project, name, "--no-migrations")


@pytest.mark.parametrize("library", ["fetch", "httpx", "requests"])
@pytest.mark.slow
def test_a_client_retries_as_the_guide_says(project, library):
    if library == "fetch":
        program("node")
    project.add(examples(DOCS / "clients.rst"))
    run_tests(project, "client_loops", f"--no-migrations -k with_{library}")


@pytest.mark.slow
def test_the_django_tenants_recipe_keeps_schemas_apart(project):
    with servers.postgresql() as server:
        project.append(SETTINGS, DJANGO_TENANTS.format(port=server.port))
        project.append("customers/__init__.py", "")
        project.append("customers/models.py", CUSTOMERS)
        tenants = examples(DOCS / "tenants.rst")
        project.add(each for each in tenants if each.section == "django-tenants")
        project.run("python manage.py makemigrations customers")
        run_tests(project, "schemas")


def test_no_python_example_is_left_out():
    run = {README, DOCS / "clients.rst", *(DOCS / f"{page}.rst" for page in TESTED)}
    left_out = [
        (page.name, example.code)
        for page in [README, *DOCS.glob("*.rst")]
        for example in examples(page)
        if example.language == "python" and not (example.file and page in run)
    ]
    assert left_out == []
