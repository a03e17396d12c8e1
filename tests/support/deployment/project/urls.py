import os
import signal

from django.db import transaction
from django.http import JsonResponse
from django.urls import path
from rest_framework.authentication import BasicAuthentication
from rest_framework.permissions import IsAuthenticated
from rest_framework.response import Response
from rest_framework.views import APIView

from django_idempotency import idempotent
from django_idempotency.drf import IdempotencyMixin
from django_idempotency.outbox import enqueue
from tests.support.deployment.project.routing import database_of
from tests.testapp.models import Payment


@idempotent(required=True)
def payments(request):
    if request.method == "GET":
        return JsonResponse({"count": Payment.objects.count()})
    payment = Payment.objects.using(database_of(request)).create()
    if "X-Fail" in request.headers:
        raise RuntimeError("The view failed after its write.")
    return JsonResponse({"id": payment.pk, "database": payment._state.db}, status=201)


class UserPayments(IdempotencyMixin, APIView):
    authentication_classes = [BasicAuthentication]
    permission_classes = [IsAuthenticated]

    def post(self, request):
        Payment.objects.create(reference=request.user.username)
        return Response({"user": request.user.pk, "name": request.user.username}, status=201)


@idempotent(required=True)
def receipts(request):
    from tests.support.deployment.project.worker import record

    key = request.headers["Idempotency-Key"]
    if "X-Die" in request.headers:
        transaction.on_commit(lambda: os.kill(os.getpid(), signal.SIGKILL))
    return JsonResponse({"tasks": [enqueue(record, key) for _ in range(3)]}, status=201)


urlpatterns = [
    path("payments/", payments),
    path("user-payments/", UserPayments.as_view()),
    path("receipts/", receipts),
]
