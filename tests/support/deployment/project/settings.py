"""Each test gives the rest as JSON, with databases as URLs."""

import json
import os

from tests.support.databases import database_settings

SECRET_KEY = "for tests only"
ALLOWED_HOSTS = ["*"]
ROOT_URLCONF = "tests.support.deployment.project.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django_idempotency",
    "tests.testapp",
]
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"console": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["console"]},
}

given = json.loads(os.environ["DEPLOYMENT_SETTINGS"])
globals().update(given)
DATABASES = {
    alias: database_settings(url) if url else {} for alias, url in given["DATABASES"].items()
}
INSTALLED_APPS += given.get("MORE_APPS", [])
if "DATABASE_ENGINE" in given:
    DATABASES["default"]["ENGINE"] = given["DATABASE_ENGINE"]
if "CELERY_BROKER_URL" in given:  # A project's own package imports its Celery app.
    INSTALLED_APPS += ["tests.support.deployment.project.apps.WithCelery"]
