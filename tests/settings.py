"""Settings of the test suite. DATABASE_URL chooses the database: see support/databases.py."""

import os
import tempfile
from pathlib import Path

from tests.support.databases import configured_url, database_settings

SECRET_KEY = "for tests only"
ALLOWED_HOSTS = ["*"]
ROOT_URLCONF = "tests.testapp.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
STATIC_URL = "/static/"

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "rest_framework",
    "django_idempotency",
    "tests.testapp",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]


def database(alias):
    config = database_settings(configured_url())
    name = f"test_idempotency_{os.getpid()}_{alias}"
    if config["ENGINE"].endswith("sqlite3"):
        # A file, so that other threads and processes can open it.
        name = str(Path(tempfile.gettempdir(), f"{name}.sqlite3"))
    return {**config, "TEST": {"NAME": name}}


DATABASES = {"default": database("default"), "other": database("other")}
