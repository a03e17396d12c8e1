"""Which company is calling."""

from django.core.exceptions import PermissionDenied
from django.http import HttpRequest
from rest_framework.permissions import BasePermission
from rest_framework.request import Request

from accounts.models import Company, User

NO_COMPANY = "Your user belongs to no company."


def company_of(request: HttpRequest | Request) -> Company:
    """The caller's company, which is also the scope of the caller's idempotency keys."""
    user = request.user
    if not isinstance(user, User) or user.company is None:
        raise PermissionDenied(NO_COMPANY)
    return user.company


class HasCompany(BasePermission):
    message = NO_COMPANY

    def has_permission(self, request: Request, view: object) -> bool:
        return isinstance(request.user, User) and request.user.company_id is not None
