"""The "issue invoice" form."""

from decimal import Decimal

from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_safe

from accounting import invoices
from accounting.forms import InvoiceForm
from accounting.models import Invoice
from accounts.auth import company_of
from django_idempotency.forms import idempotent_form


@login_required
@require_http_methods(["GET", "POST"])
@idempotent_form
def new_invoice(request: HttpRequest) -> HttpResponse:
    company = company_of(request)
    form = InvoiceForm(request.POST if request.method == "POST" else None)
    if form.is_valid():
        try:
            invoice = invoices.issue_invoice(company, **form.cleaned_data)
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
