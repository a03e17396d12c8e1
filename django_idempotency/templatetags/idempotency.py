from uuid import uuid4

from django import template
from django.forms import BaseForm, BaseFormSet
from django.utils.html import format_html

from django_idempotency.forms import FIELD, SHOWED_ERRORS

register = template.Library()


@register.simple_tag(takes_context=True)
def idempotency_key(context: template.Context, name: str = FIELD) -> str:
    """A hidden field with a fresh key. ``name`` must match the view's ``body_field``."""
    request = getattr(context, "request", None)
    if request is not None and any(map(_has_errors, context.flatten().values())):
        setattr(request, SHOWED_ERRORS, True)
    return format_html('<input type="hidden" name="{}" value="{}">', name, uuid4())


def _has_errors(value: object) -> bool:
    # By type(), as isinstance() would evaluate each lazy object in the context.
    is_form = issubclass(type(value), BaseForm | BaseFormSet)
    return is_form and value.is_bound and not value.is_valid()  # type: ignore[attr-defined]
