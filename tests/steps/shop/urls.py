from django.http import HttpResponse
from django.urls import path

from django_idempotency import idempotent
from tests.steps.shop import orders


@idempotent(resumable=True, recover="tests.steps.shop.orders.settle", recover_after=0)
def check_out(request, cart):
    orders.place()
    return HttpResponse(status=503)


urlpatterns = [path("carts/<int:cart>/", check_out)]
