"""What drf-spectacular cannot work out: examples that are accepted, and the errors' shapes."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from drf_spectacular.utils import OpenApiExample, OpenApiResponse, extend_schema, extend_schema_view

V = TypeVar("V")

INVALID = OpenApiResponse(
    {"type": "object", "additionalProperties": {}},
    "The body is invalid, and nothing was done. Each field at fault has its messages.",
    [OpenApiExample("Invalid", {"net_amount": ["This field is required."]})],
)


def error(description: object) -> OpenApiResponse:
    shape = {"type": "object", "properties": {"detail": {"type": "string"}}}
    return OpenApiResponse(shape, str(description))


def example(**body: object) -> OpenApiExample:
    """Without one, the docs page makes up random values that fit each field's pattern."""
    return OpenApiExample("Example", body, request_only=True)


def creates(serializer: Any, **body: object) -> Callable[[V], V]:
    create = extend_schema(responses={201: serializer, 400: INVALID}, examples=[example(**body)])
    return cast(Callable[[V], V], extend_schema_view(create=create))
