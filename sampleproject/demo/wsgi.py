"""The project's WSGI application, with each answer naming the worker that gave it."""

import os
from collections.abc import Iterable
from importlib import import_module
from typing import Any
from wsgiref.types import StartResponse, WSGIEnvironment

from django.conf import settings

from config import wsgi

# Before gunicorn forks, so that the successor of a killed worker is ready at once.
import_module(settings.ROOT_URLCONF)


def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    def start(status: str, headers: list[tuple[str, str]], *error: Any) -> Any:
        return start_response(status, [*headers, ("Worker", str(os.getpid()))], *error)

    return wsgi.application(environ, start)
