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


def examples_for_forms(result: dict[str, Any], **kwargs: object) -> dict[str, Any]:
    """Copy each example to its fields, which is where the docs page looks to fill in a form."""
    for path in result["paths"].values():
        if "post" in path:
            body = path["post"]["requestBody"]["content"]["application/json"]
            values = body["examples"]["Example"]["value"]
            schema = result["components"]["schemas"][body["schema"]["$ref"].rpartition("/")[2]]
            for name, field in schema["properties"].items():
                field["example"] = values.get(name, "")
    return result
