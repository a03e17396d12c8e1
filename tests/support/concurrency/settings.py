"""Settings for the proof's views under a real web server."""

import os

from tests.settings import *  # noqa: F403

DATABASES["default"]["ATOMIC_REQUESTS"] = bool(os.environ["PROOF_ATOMIC_REQUESTS"])  # noqa: F405
INSTALLED_APPS = ["django_idempotency", "tests.testapp"]
ROOT_URLCONF = "tests.support.concurrency.served"
MIDDLEWARE = (
    ["tests.support.concurrency.served.sync_only"] if os.environ["PROOF_SYNC_MIDDLEWARE"] else []
)
REST_FRAMEWORK = {"UNAUTHENTICATED_USER": None}
PROOF_STAGE = os.environ["PROOF_STAGE"]
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"console": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["console"], "level": "ERROR"},
}
