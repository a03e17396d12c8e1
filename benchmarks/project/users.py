"""Callers. Authentication makes no query, which would pad the bare view and flatter every ratio."""

from functools import cache

from django.contrib.auth.models import User
from rest_framework.authentication import BaseAuthentication
from rest_framework.request import Request

TOKENS = [f"Token {number}" for number in range(100)]


@cache
def users() -> dict[str, User]:
    User.objects.bulk_create([User(username=token) for token in TOKENS], ignore_conflicts=True)
    return {user.username: user for user in User.objects.all()}


class Authentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[User, None]:
        return users()[request.META["HTTP_AUTHORIZATION"]], None
