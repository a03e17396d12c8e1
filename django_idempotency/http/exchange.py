"""One request and the view that it reached, as the guard needs them."""

from typing import Any

from django.http import HttpRequest, HttpResponseBase
from django.utils.datastructures import MultiValueDict

from django_idempotency.options import clean


class Exchange:
    """For a plain Django view. DRF's entrance has a subclass."""

    def __init__(self, request: HttpRequest, view: object = None) -> None:
        self.request: Any = request  # As the view gets it, and so as users' callables do.
        self.raw = request
        self.view = view

    def parsed_body(self) -> tuple[Any, MultiValueDict[str, Any]] | None:
        """The data and files, for when something has already used up the request's stream."""
        if self.raw.content_type == "multipart/form-data" and hasattr(self.raw, "_files"):
            return self.raw.POST, self.raw.FILES
        return None

    def finalize(self, response: HttpResponseBase) -> HttpResponseBase:
        """What the framework does to a response between the handler and rendering."""
        return response

    def mark_final(self, response: HttpResponseBase) -> None:
        """Keep the framework from finalizing this response again."""


def view_options(view: Any, handler: object = None) -> dict[str, Any] | None:
    """The ``idempotency`` of a class-based view with its action's over it. ``None`` is exempt."""
    of_class = getattr(type(view), "idempotency", None)
    # An @action's own reach the instance only through a router.
    of_action = getattr(handler, "kwargs", {}).get("idempotency")
    # A default for getattr() would hide a property's AttributeError, and its options with it.
    own = view.idempotency if isinstance(of_class, property) else getattr(view, "idempotency", None)
    merged: dict[str, Any] | None = {}
    if of_class is of_action is own is None:
        return merged
    for given in (of_class, of_action, None if own is of_class else own):
        if given is False:
            merged = None
        elif given is not None and not isinstance(given, property):
            merged = (merged or {}) | clean_attribute(given, type(view))
    return merged


def clean_attribute(given: object, owner: type) -> dict[str, Any]:
    if given is None or isinstance(given, bool | property):
        return {}
    return clean(given, f"{owner.__qualname__}.idempotency")
