"""The bare view and the contender's, as two WSGI applications that can share a process."""

from collections.abc import Sequence
from typing import Any

import django
from django.conf import settings
from django.core.handlers.wsgi import WSGIHandler, WSGIRequest
from django.urls import path
from django.utils.module_loading import import_string

from benchmarks.project.settings import CONTENDER
from benchmarks.workload import PATH


def view_class(name: str) -> Any:
    return import_string(f"benchmarks.project.{name}")


def application(
    view: str, middleware: Sequence[str] = (), *, savepoint: bool = True
) -> WSGIHandler:
    class URLs:
        urlpatterns = [path(PATH.removeprefix("/"), view_class(view).as_view(savepoint=savepoint))]

    class Request(WSGIRequest):
        urlconf: Any = URLs

    settings.MIDDLEWARE = list(middleware)  # A handler reads this once, when it is made.
    handler = WSGIHandler()
    handler.request_class = Request
    return handler


django.setup()
bare = application("views.Bare")
contender = application(CONTENDER.view, CONTENDER.middleware)
