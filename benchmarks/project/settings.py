import json
import os

from benchmarks.contenders import Contender

CONTENDER = Contender(**json.loads(os.environ["BENCH_CONTENDER"]))
PORT, DATABASE = os.environ["BENCH_PORT"], os.environ["BENCH_DATABASE"]
BENCH_DATABASE_URL = f"postgres://postgres@127.0.0.1:{PORT}/{DATABASE}"
BENCH_REDIS_URL = os.environ["BENCH_REDIS_URL"]

SECRET_KEY = "only for the benchmark"
ALLOWED_HOSTS = ["127.0.0.1"]
TIME_ZONE = "UTC"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "rest_framework",
    "benchmarks.project",
    *CONTENDER.apps,
]
ROOT_URLCONF = None  # Each WSGI application brings its own.
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "HOST": "127.0.0.1",
        "PORT": PORT,
        "USER": "postgres",
        "NAME": DATABASE,
        "CONN_MAX_AGE": None,
        **CONTENDER.database,
    }
}
REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["benchmarks.project.users.Authentication"],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
}
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"errors": {"class": "logging.StreamHandler", "level": "ERROR"}},
    "root": {"handlers": ["errors"]},
}

globals().update(CONTENDER.settings)
