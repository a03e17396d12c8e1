import re

import pytest
from django.http import HttpResponse
from django.template import engines
from django.utils.csp import CSP

from django_idempotency import idempotent
from tests.testapp.api import is_replay

pytestmark = [pytest.mark.django_db]


def test_the_scripts_of_a_replayed_page_are_allowed(serve, settings):
    settings.MIDDLEWARE = ["django.middleware.csp.ContentSecurityPolicyMiddleware"]
    settings.SECURE_CSP = {"script-src": [CSP.NONCE]}
    page = engines["django"].from_string("{% load idempotency %}{% idempotency_key %}")
    view = idempotent(lambda request: HttpResponse(page.render({}, request)), methods=["GET"])
    first, retry = (serve(view).send(method="GET") for _ in range(2))
    nonce = re.search(r'<script nonce="(.+?)"', retry.text)[1]
    assert f"'nonce-{nonce}'" in retry["Content-Security-Policy"]
    assert (is_replay(retry), retry.content) == (True, first.content)
    assert retry.headers.keys() - first.headers.keys() == {"Idempotent-Replayed"}
