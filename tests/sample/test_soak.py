"""SOAK_REQUESTS=100000 makes this the long form. Add -s to see the summary."""

import json
import os
import time
from collections import Counter

import pytest
from django.db import connection
from django.db.models import Count

from accounting import ledger
from accounting.api.serializers import InvoiceSerializer
from accounting.models import Invoice, JournalEntry
from django_idempotency.models import IdempotencyKey
from django_idempotency.outbox.relay import relay
from tests.sample.factories import TokenFactory
from tests.sample.soak import CLIENTS, Soak

REQUESTS = int(os.environ.get("SOAK_REQUESTS", 1500))
COMPANIES = 3


def audit(company, soak):
    """Count what is wrong with one company's books."""
    invoices = list(Invoice.objects.filter(company=company).order_by("number"))
    rows = {row["customer"]: row for row in InvoiceSerializer(invoices, many=True).data}
    faults = Counter(duplicates=len(invoices) - len(rows))
    faults["gaps"] = sum(invoice.number != place for place, invoice in enumerate(invoices, 1))
    for key in soak.unanswered:
        replies, row = soak.replies[company.pk, key], rows.get(key)
        accepted = [reply for reply in replies if reply.status == 201]
        faults["acknowledged writes missing"] += any(json.loads(r.body) != row for r in accepted)
        faults["keys without exactly one answer"] += (
            len({reply.body for reply in accepted}) != 1
            or sum(not reply.is_replay for reply in accepted) > 1
        )
        faults["wrong statuses"] += sum(
            reply.status != (201 if row and reply.amount == row["net_amount"] else 422)
            for reply in replies
        )
    counts = Invoice.objects.filter(company=company).annotate(sent=Count("receipts"))
    faults["invoices without exactly one receipt"] = counts.exclude(sent=1).count()
    net = sum(invoice.net_amount for invoice in invoices)
    expected = {"receivable": net + net // 5, "revenue": -net, "vat": -net // 5}
    entries = JournalEntry.objects.filter(company=company).count()
    faults["ledgers off"] = int((ledger.trial_balance(company), entries) != (expected, len(rows)))
    kept = IdempotencyKey.objects.for_scope(company).values_list("key", flat=True)
    faults["keys wrongly purged or kept"] = len(set(kept) ^ (rows.keys() - soak.expired))
    return faults


@pytest.mark.timeout(600 + REQUESTS // 20)
@pytest.mark.slow
def test_the_books_survive_colliding_keys_killed_workers_and_the_purge(server):
    tokens = TokenFactory.create_batch(COMPANIES)
    soak, started = Soak(server, tokens, REQUESTS), time.monotonic()
    soak.run()
    relayed = relay()
    seconds, tally, faults = time.monotonic() - started, soak.tally, Counter()
    for token in tokens:
        faults.update(audit(token.user.company, soak))
    summary = {
        "requests": tally["requests"],
        "  issued (201)": tally[201],
        "  replayed (201)": tally["replayed"],
        "  in flight (409)": tally[409],
        "  key reuse (422)": tally[422],
        "  cut off by a kill": tally["cut off"],
        "workers killed": len(soak.killed),
        "purges": tally["purges"],
        "keys purged": tally["purged"],
        "receipts left to the relay": relayed.sent,
        "keys used": len(soak.replies),
        "invoices in the books": Invoice.objects.count(),
        **faults,
    }
    print(f"\n{connection.display_name}, {CLIENTS} clients, {COMPANIES} companies, {seconds:.0f} s")
    for label, number in summary.items():
        print(f"{label:38}{number:8,}")

    assert not +faults
    assert tally["requests"] >= REQUESTS
    assert tally["purges"] > 1  # The last comes after the load.
    assert all(tally[each] for each in ("replayed", 422, "cut off", "purged"))
