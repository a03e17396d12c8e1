"""The "issue invoice" form."""

from decimal import Decimal

from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST, require_safe

from accounting import invoices
from accounting.forms import InvoiceForm
from accounting.models import Invoice
from accounts.auth import company_of
from django_idempotency.forms import idempotent_form


# The form posts to another address than its own. A POST drops its address from the browser's
# cache, and going back could then fetch a new key to go with the old values.
@login_required
@require_safe
def new_invoice(request: HttpRequest) -> HttpResponse:
    company_of(request)  # Refuses a user who has none.
    return render(request, "accounting/new_invoice.html", {"form": InvoiceForm()})


@login_required(redirect_field_name=None)  # After logging in, start from the form.
@require_POST
@idempotent_form
def issue_invoice(request: HttpRequest) -> HttpResponse:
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
