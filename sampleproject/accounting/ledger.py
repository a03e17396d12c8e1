"""Double-entry bookkeeping."""

from collections.abc import Sequence

from django.db import transaction
from django.db.models import Sum

from accounting.models import Account, JournalEntry, Posting, SettlementBatch
from accounts.models import Company


class Unbalanced(ValueError):
    pass


def post(company: Company, description: str, postings: Sequence[tuple[str, int]]) -> JournalEntry:
    """Book (account, amount) pairs. Debits are positive and credits negative."""
    if difference := sum(amount for _, amount in postings):
        raise Unbalanced(f"The amounts must add up to 0, not {difference}.")
    with transaction.atomic(savepoint=False):
        entry = JournalEntry.objects.create(company=company, description=description)
        Posting.objects.bulk_create(
            Posting(entry=entry, account=account, amount=amount) for account, amount in postings
        )
    return entry


@transaction.atomic
def book_settlement(company: Company, reference: str, amount: int) -> SettlementBatch:
    entry = post(
        company, f"Settlement {reference}", [(Account.BANK, amount), (Account.CLEARING, -amount)]
    )
    return SettlementBatch.objects.create(
        company=company, reference=reference, amount=amount, entry=entry
    )


def trial_balance(company: Company) -> dict[str, int]:
    """The balance of each account that has been used."""
    postings = Posting.objects.filter(entry__company=company)
    balances = postings.values_list("account").annotate(balance=Sum("amount"))
    return dict(balances.order_by("account"))
