"""The work: parse a small JSON body, and insert one row in a transaction."""

from typing import Any

from django.db import transaction
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from benchmarks.project.models import Payment


def pay(data: Any) -> dict[str, Any]:
    fields = {name: data[name] for name in ("account", "amount", "currency")}
    return {"id": Payment.objects.create(**fields).pk, **fields}


class Bare(APIView):
    # It matters only where something else has already opened a transaction.
    savepoint = True

    @classmethod
    def create_schema(cls) -> None:
        """For a peer whose table does not come from a migration."""

    def post(self, request: Request) -> Response:
        with transaction.atomic(savepoint=self.savepoint):
            payment = pay(request.data)
        return Response(payment, status=201)
