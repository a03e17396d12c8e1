# mypy: disable-error-code="import-not-found"
"""As its README has it for a local write: the claim joins the view's own transaction."""

import justonce
from django.db import transaction
from justonce.stores.django_store import DjangoStore
from rest_framework.request import Request
from rest_framework.response import Response

from benchmarks.project.views import Bare, pay

store = DjangoStore()
justonce.configure(store)


def key_of(request: Request) -> object:
    return justonce.operation_key("pay", request.user.pk, request.META["HTTP_IDEMPOTENCY_KEY"])


pay_once = justonce.idempotent(key=key_of, payload=lambda request: request.data)(
    lambda request: pay(request.data)
)


class View(Bare):
    @classmethod
    def create_schema(cls) -> None:
        store.create_table()

    def post(self, request: Request) -> Response:
        with transaction.atomic(savepoint=self.savepoint):
            payment = pay_once(request)
        return Response(payment, status=201)
