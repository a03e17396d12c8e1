import re
from time import time
from typing import Any
from urllib.parse import quote
from uuid import uuid4

from django import template
from django.forms import BaseForm, BaseFormSet
from django.forms.renderers import DjangoTemplates
from django.utils.safestring import mark_safe

from django_idempotency import compat
from django_idempotency.formats.requests import NAMES_FIELD
from django_idempotency.forms import FIELD, FRESH_KEYS, SHOWED_ERRORS

PASSWORD_INPUT = re.compile(r"type\W*password", re.IGNORECASE)

register = template.Library()
renderer = DjangoTemplates()  # As for Django's widgets: it works whatever the TEMPLATES setting is.


@register.simple_tag(takes_context=True)
def idempotency_key(context: template.Context, name: str = FIELD) -> str:
    """A hidden field with a fresh key. ``name`` must match the view's ``body_field``."""
    request, key = getattr(context, "request", None), f"{uuid4()}.{int(time())}"
    # By type(), as isinstance() would evaluate each lazy object in the context.
    values: Any = context.flatten().values()
    forms = [value for value in values if issubclass(type(value), BaseForm | BaseFormSet)]
    if request is not None:
        vars(request).setdefault(FRESH_KEYS, []).append(key)
        if any(form.is_bound and not form.is_valid() for form in forms):
            setattr(request, SHOWED_ERRORS, True)
    field = {"name": name, "key": key, "names_field": NAMES_FIELD, "names": _names(context, forms)}
    script = {"request": request, "nonce": compat.django.csp_nonce(request)}
    return mark_safe(renderer.render("django_idempotency/key.html", field | script))


def _names(context: Any, forms: list[Any]) -> str:
    """The fields that are known not to be passwords, for a browser that runs no script."""
    # A template may write a password input by hand, whichever widget the form has for it.
    for each in (context.template, context.render_context.template):
        # A partial is no Template, and has no source to look at.
        if not isinstance(each, template.Template) or PASSWORD_INPUT.search(each.source):
            return ""
    groups = [[it] if isinstance(it, BaseForm) else [it.management_form, *it] for it in forms]
    fields = [field for group in groups for form in group for field in form]
    kinds = [(it.html_name, getattr(it.field.widget, "input_type", None)) for it in fields]
    passwords = {name for name, kind in kinds if kind == "password"}
    return " ".join(quote(name) for name, _ in kinds if name not in passwords)
