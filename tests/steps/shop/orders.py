from django.db import connection
from django.http import JsonResponse

from django_idempotency import current_operation
from tests.testapp.models import Payment


def place():
    current_operation().step("order", Payment.objects.create, reference="open")


def settle(operation, by="view"):
    order = operation.results["order"]
    order.reference = f"{by} in {getattr(connection, 'schema_name', 'default')}"
    order.save()
    return by if operation.key.kind == "call" else JsonResponse({"by": by}, status=201)
