"""The pages: the list of invoices, one invoice, and the form that issues one.

Each has ``never_cache``, so that after a logout the Back button cannot show it from memory.
"""

from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods, require_safe

from accounting import invoices
from accounting.forms import InvoiceForm
from accounting.models import Invoice
from accounts.auth import company_of
from django_idempotency.forms import idempotent_form

PAGE_SIZE = 25


@never_cache
@login_required
@require_http_methods(["GET", "HEAD", "POST"])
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
            messages.success(request, f"{invoice} has been issued.")
            return redirect("show-invoice", invoice.number)
    return render(request, "accounting/new_invoice.html", {"form": form})


@never_cache
@login_required
@require_safe
def invoice_list(request: HttpRequest) -> HttpResponse:
    newest_first = Invoice.objects.filter(company=company_of(request)).order_by("-number")
    page = Paginator(newest_first, PAGE_SIZE).get_page(request.GET.get("page"))
    return render(request, "accounting/invoices.html", {"page": page})


@never_cache
@login_required
@require_safe
def show_invoice(request: HttpRequest, number: int) -> HttpResponse:
    invoice = get_object_or_404(Invoice, company=company_of(request), number=number)
    return render(request, "accounting/invoice.html", {"invoice": invoice})
