"""The pages: the list of invoices, and the form that issues one."""

from collections.abc import Callable
from decimal import Decimal
from functools import wraps

from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_safe

from accounting import invoices
from accounting.forms import InvoiceForm
from accounting.models import Invoice
from accounts.auth import company_of
from django_idempotency.forms import idempotent_form

View = Callable[[HttpRequest], HttpResponse]

# The session's entry for a form that was submitted after the login had expired.
TYPED = "unsaved_invoice"


def keeps_what_was_typed(view: View) -> View:
    """If the session has expired, say so, and keep the form and its key for after the login."""

    @wraps(view)
    def wrapper(request: HttpRequest) -> HttpResponse:
        if request.method == "POST" and not request.user.is_authenticated:
            names = [*InvoiceForm.base_fields, "idempotency_key"]
            request.session[TYPED] = {name: request.POST.get(name, "")[:200] for name in names}
            messages.warning(request, "You were logged out. Log in, and submit the form again.")
        return view(request)

    return wrapper


@login_required
@require_safe
def new_invoice(request: HttpRequest) -> HttpResponse:
    company_of(request)  # Refuses a user who has none.
    form = InvoiceForm(initial=request.session.pop(TYPED, None))
    return render(request, "accounting/new_invoice.html", {"form": form})


@keeps_what_was_typed
@login_required(redirect_field_name=None)  # After logging in, start from the form.
@require_http_methods(["GET", "HEAD", "POST"])
@idempotent_form
def invoice_list(request: HttpRequest) -> HttpResponse:
    if request.method != "POST":
        latest = Invoice.objects.filter(company=company_of(request)).order_by("-number")[:100]
        return render(request, "accounting/invoices.html", {"invoices": latest})
    form = InvoiceForm(request.POST)
    if form.is_valid():
        try:
            invoice = invoices.issue_invoice(company_of(request), **form.cleaned_data)
        except invoices.OrderAlreadyInvoiced as error:
            form.add_error("order", str(error))
        else:
            return redirect("show-invoice", invoice.number)
    return render(request, "accounting/new_invoice.html", {"form": form})


@login_required
@require_safe
def show_invoice(request: HttpRequest, number: int) -> HttpResponse:
    invoice = get_object_or_404(Invoice, company=company_of(request), number=number)
    cents = {"Net": invoice.net_amount, "VAT": invoice.vat_amount, "Total": invoice.total}
    amounts = {label: Decimal(amount).scaleb(-2) for label, amount in cents.items()}
    return render(request, "accounting/invoice.html", {"invoice": invoice, "amounts": amounts})
