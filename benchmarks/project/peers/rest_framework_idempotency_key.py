# mypy: disable-error-code="import-not-found"
"""Its decorator, under its middleware. Its README gives no set-up, so this follows its source."""

from rest_framework_idempotency_key.decorators import simple_idempotency_key_method

from benchmarks.project.views import Bare


class View(Bare):
    post = simple_idempotency_key_method(Bare.post)
