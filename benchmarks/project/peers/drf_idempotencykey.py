# mypy: disable-error-code="import-not-found"
"""Its mixin, as in its quick start."""

from drf_idempotencykey.mixins import DrfIdempotencyKeyMixin

from benchmarks.project.views import Bare


class View(DrfIdempotencyKeyMixin, Bare):  # type: ignore[misc]
    pass
