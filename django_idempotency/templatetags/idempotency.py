from uuid import uuid4

from django import template
from django.forms import BaseForm, BaseFormSet
from django.utils.html import format_html
from django.utils.safestring import mark_safe

from django_idempotency import compat
from django_idempotency.forms import FIELD, FRESH_KEYS, SHOWED_ERRORS

register = template.Library()

# On Back, a browser may fetch the page anew, with a new key, and fill in what was typed before.
# This keeps the first key in the history entry, and puts it back. A form that a script adds after
# the page has loaded is a new form, and is left alone.
KEEP_KEY = """\
if (document.readyState == "loading") {
  const input = document.currentScript.previousElementSibling;
  const slot = input.name + document.getElementsByName(input.name).length;
  const isBack = performance.getEntriesByType("navigation")[0]?.type == "back_forward";
  if (isBack && history.state?.[slot]) input.value = history.state[slot];
  history.replaceState({...history.state, [slot]: input.value}, "");
}"""


@register.simple_tag(takes_context=True)
def idempotency_key(context: template.Context, name: str = FIELD) -> str:
    """A hidden field with a fresh key. ``name`` must match the view's ``body_field``."""
    request, key = getattr(context, "request", None), str(uuid4())
    if request is not None:
        vars(request).setdefault(FRESH_KEYS, []).append(key)
        if any(map(_has_errors, context.flatten().values())):
            setattr(request, SHOWED_ERRORS, True)
    field = format_html('<input type="hidden" name="{}" value="{}">', name, key)
    # A page that answers a POST is fetched anew by posting again, with the same key. There the
    # script would do harm: a browser turns the history entry that it changes into a GET.
    if getattr(request, "method", None) != "GET":
        return field
    nonce = compat.django.csp_nonce(request)
    attribute = format_html(' nonce="{}"', nonce) if nonce else ""
    return format_html("{}<script{}>{}</script>", field, attribute, mark_safe(KEEP_KEY))


def _has_errors(value: object) -> bool:
    # By type(), as isinstance() would evaluate each lazy object in the context.
    is_form = issubclass(type(value), BaseForm | BaseFormSet)
    return is_form and value.is_bound and not value.is_valid()  # type: ignore[attr-defined]
