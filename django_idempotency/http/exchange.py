"""One request and the view that it reached, as the guard needs them.

A framework that authenticates or renders by itself gets a subclass.
"""

from typing import Any, cast

from django.http import HttpRequest, HttpResponseBase
from django.utils.datastructures import MultiValueDict

from django_idempotency import compat


class Exchange:
    """For a plain Django view."""

    def __init__(self, request: HttpRequest, view: Any = None) -> None:
        self.request: Any = request  # As the view gets it, and so as users' callables do.
        self.raw = request  # Django's own, which a framework may have wrapped.
        self.view = view

    def parsed_body(self) -> tuple[Any, MultiValueDict[str, Any]] | None:
        """The data and files, for when something has already used up the request's stream."""
        if self.raw.content_type == "multipart/form-data" and compat.has_parsed_form(self.raw):
            return self.raw.POST, self.raw.FILES
        return None

    def finalize(self, response: HttpResponseBase) -> HttpResponseBase:
        """What the framework does to a response between the handler and rendering."""
        return response

    def mark_final(self, response: HttpResponseBase) -> None:
        """Keep the framework from finalizing this response again."""


class APIExchange(Exchange):
    """For a DRF view. It imports nothing of DRF, so ``@idempotent`` works with or without it."""

    def __init__(self, request: Any) -> None:
        self.request, self.raw = request, compat.django_request(request)
        self.view = (request.parser_context or {}).get("view")

    def parsed_body(self) -> tuple[Any, MultiValueDict[str, Any]] | None:
        return super().parsed_body() or compat.parsed_by_drf(self.request)

    def finalize(self, response: HttpResponseBase) -> HttpResponseBase:
        view = self.view
        final = view.finalize_response(self.request, response, *view.args, **view.kwargs)
        return cast(HttpResponseBase, final)

    def mark_final(self, response: HttpResponseBase) -> None:
        # An override of finalize_response() that adds an envelope, say, must not add a second.
        finalize = self.view.finalize_response
        self.view.finalize_response = lambda request, given, /, *args, **kwargs: (
            given if given is response else finalize(request, given, *args, **kwargs)
        )
