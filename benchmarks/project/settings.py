import json
import os

from benchmarks.contenders import CONTENDERS, REDIS_URL

CONTENDER = CONTENDERS[os.environ["BENCH_CONTENDER"]]
BENCH_REDIS_URL = os.environ["BENCH_REDIS_URL"]
BENCH_DATABASE_URL = "postgres://postgres@127.0.0.1:{BENCH_PORT}/{BENCH_DATABASE}".format_map(
    os.environ
)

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
        "PORT": os.environ["BENCH_PORT"],
        "USER": "postgres",
        "NAME": os.environ["BENCH_DATABASE"],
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

globals().update(json.loads(json.dumps(CONTENDER.settings).replace(REDIS_URL, BENCH_REDIS_URL)))
