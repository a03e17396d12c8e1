"""A retried request, task or webhook takes effect once, and the retry gets the first answer."""

from django_idempotency.core.operation import current_operation
from django_idempotency.functions import once
from django_idempotency.options import FOREVER
from django_idempotency.views import idempotent

__all__ = ["FOREVER", "current_operation", "idempotent", "once"]
