"""Django REST framework's private names. This does not import it."""

from typing import Any


def django_request(drf_request: Any) -> Any:
    return drf_request._request


def parsed_by_drf(drf_request: Any) -> tuple[Any, Any]:
    """The data and the files. ``request.data`` would give them merged."""
    files = drf_request.FILES  # This parses the body, if nothing has yet.
    return drf_request._data, files


def parser_streams(request: Any) -> bool | None:
    """Whether this request's DRF parser gets the stream, free of Django's limit on its size.

    DRF reads ``request.body`` for two of its parsers and their subclasses, and for no others.
    ``None`` if there is no parser.
    """
    is_drf = hasattr(request, "negotiator")
    if not (parser := is_drf and request.negotiator.select_parser(request, request.parsers)):
        return None
    bases = (each for each in type(parser).__mro__ if each.__module__ == "rest_framework.parsers")
    return not any(base.__name__ in ("JSONParser", "FormParser") for base in bases)
