"""The view under this package, with default settings."""

from benchmarks.project.views import Bare
from django_idempotency.drf import IdempotencyMixin


class View(IdempotencyMixin, Bare):
    pass
