from django.urls import path
from rest_framework.authtoken.views import ObtainAuthToken, obtain_auth_token

from django_idempotency.drf import IdempotencyMixin
from django_idempotency.urls import protect


class Token(IdempotencyMixin, ObtainAuthToken):
    pass


urlpatterns = [
    path("token/", Token.as_view()),
    path("protected-token/", protect(obtain_auth_token)),
]
