from io import StringIO

import pytest
from django.contrib import admin
from django.core.management import CommandError, call_command
from django.urls import path
from django.views import View
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from django_idempotency import FOREVER, idempotent
from django_idempotency.webhooks import once_per_event


@require_http_methods(["POST", "PUT", "DELETE"])
@idempotent(methods=["POST", "PUT"], retention=FOREVER)
def pay(request): ...


@require_POST
@once_per_event("bank", body_field="id")
def hook(request): ...


@require_safe
def report(request): ...


def forgotten(request): ...


class Search(View):
    idempotency = False

    def post(self, request): ...


SAFE = [
    path("pay/<int:pk>/", pay),
    path("hook/", hook),
    path("report/", report),
    path("search/", Search.as_view()),
]


def audit(*args):
    output = StringIO()
    call_command("idempotency_audit", *args, stdout=output, stderr=output, no_color=True)
    return output.getvalue()


def test_it_lists_each_write_with_its_protection_and_retention(urlconf):
    urlconf(*SAFE, forgotten)
    assert audit().replace(f"{__name__}.", "").splitlines() == [
        "PATH            METHODS                PROTECTION   RETENTION  VIEW",
        "/pay/<int:pk>/  POST,PUT               optional     forever    pay",
        "/pay/<int:pk>/  DELETE                 exempt       -          pay",
        "/hook/          POST                   required     35 days    hook",
        "/search/        POST                   exempt       -          Search",
        "/it/            POST,PUT,PATCH,DELETE  unprotected  -          forgotten",
        "",
        "1 required, 1 optional, 2 exempt, 1 unprotected.",
    ]


def test_the_flag_fails_on_an_unprotected_route(urlconf):
    urlconf(*SAFE, path("admin/", admin.site.urls), forgotten)
    with pytest.raises(CommandError, match=r"^1 unprotected") as raised:
        audit("--fail-on-unprotected", "--exclude", "admin:*")
    assert raised.value.returncode == 1


@pytest.mark.parametrize("pattern", ["admin:*", "/admin/*", "django.contrib.*"])
def test_a_project_with_the_admin_passes_by_excluding_it(urlconf, pattern):
    urlconf(*SAFE, path("admin/", admin.site.urls))
    with pytest.raises(CommandError):
        audit("--fail-on-unprotected")
    assert audit("--fail-on-unprotected", "--exclude", pattern).endswith(" 0 unprotected.\n")


def test_a_pattern_that_matches_nothing_is_pointed_out(urlconf):
    urlconf(*SAFE)
    assert "'amdin:*' matches no route" in audit("--exclude", "amdin:*")
