"""Asking the project's exception handlers early, and only once.

If a view writes and then raises a 4xx, we need the response before the commit, to store it. The
exception then goes on its usual way. When it reaches a handler that we have asked, that handler's
answer is given again without running it, so that it does not log or report the error twice.
"""

from functools import partial
from typing import Any

from django.core.handlers.base import BaseHandler
from django.core.handlers.exception import response_for_exception
from django.http import HttpRequest, HttpResponseBase

from django_idempotency import compat

# On a request: for each handler's name, the exception and what the handler gave or raised.
ANSWERS = "_idempotency_answers"
MIDDLEWARE = "process_exception_by_middleware"


def ask(request: HttpRequest, owner: Any, name: str, *args: Any) -> Any:
    """Call a DRF view's or a django-ninja API's handler. The last argument is the exception."""
    if not hasattr(getattr(owner, name), ANSWERS):
        # A DRF view serves one request, and its handler is not given it.
        extra = () if request in args else (request,)
        setattr(owner, name, _remembering(name, getattr(owner, name), *extra))
    return _note(request, name, args[-1], partial(getattr(owner, name), *args))


def ask_middleware(request: HttpRequest, error: Exception) -> Any:
    """The answer of the first ``process_exception()`` that has one."""
    if not hasattr(vars(BaseHandler)[MIDDLEWARE], ANSWERS):
        setattr(BaseHandler, MIDDLEWARE, _remembering(MIDDLEWARE, vars(BaseHandler)[MIDDLEWARE]))
    handler = compat.django.middleware_handler()
    return _note(request, MIDDLEWARE, error, partial(getattr(handler, MIDDLEWARE), error, request))


def ask_django(request: HttpRequest, error: Exception) -> HttpResponseBase:
    """Django's own page for a 400, 403 or 404. It goes out as if middleware had made it."""
    response = response_for_exception(request, error)
    vars(request)[ANSWERS][MIDDLEWARE] = error, response
    return response


def forget(request: HttpRequest) -> None:
    vars(request).pop(ANSWERS, None)


def _note(request: HttpRequest, name: str, error: Exception, call: Any) -> Any:
    answers = vars(request).setdefault(ANSWERS, {})
    try:
        answers[name] = error, call()
    except Exception as raised:
        answers[name] = error, raised
        raise
    return answers[name][1]


def _remembering(name: str, handler: Any, *extra: HttpRequest) -> Any:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        request = next((each for each in (*args, *extra) if isinstance(each, HttpRequest)), None)
        error, answer = getattr(request, ANSWERS, {}).get(name, (None, None))
        if error is None or not any(each is error for each in args):
            return handler(*args, **kwargs)
        if isinstance(answer, Exception):
            raise answer
        return answer

    setattr(wrapper, ANSWERS, True)
    return wrapper
