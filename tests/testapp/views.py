from django.http import JsonResponse

from tests.factories import PaymentFactory


def pay(request, **kwargs):
    """An unguarded view that takes effect each time it runs."""
    return JsonResponse({"id": PaymentFactory().pk}, status=201)
