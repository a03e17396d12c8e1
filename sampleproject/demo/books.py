"""The last act: reading the books back from the API."""

from demo.narration import expect, say, scene
from demo.stage import Stage, Tenant

# The net amount of each sale in the story, in order.
ACME_SALES = [10000, 25000, 4000, 7500, 10000, 3000, 50000, 15000, *range(1000, 7000, 1000)]
ACME_SALES += [2000, 5000]
GLOBEX_SALES = [10000]
RENT, SETTLED, UNSETTLED = 9000, 18000, 6000


def acme(stage: Stage) -> None:
    scene("Acme's books")
    balances = _balances_after(ACME_SALES)
    balances["receivable"] -= SETTLED + UNSETTLED
    balances |= {"bank": SETTLED - RENT, "clearing": UNSETTLED, "expenses": RENT}
    _audit(stage.acme, ACME_SALES, balances)


def globex(stage: Stage) -> None:
    scene("Globex's books")
    _audit(stage.globex, GLOBEX_SALES, _balances_after(GLOBEX_SALES))


def receipts(tenant: Tenant) -> list[int]:
    """How many each invoice has had, in order."""
    from accounting.models import Invoice

    invoices = Invoice.objects.filter(company=tenant.id).order_by("number")
    return [invoice.receipts.count() for invoice in invoices]


def _balances_after(sales: list[int]) -> dict[str, int]:
    net, vat = sum(sales), sum(sales) // 5
    return {"receivable": net + vat, "revenue": -net, "vat": -vat}


def _audit(tenant: Tenant, sales: list[int], balances: dict[str, int]) -> None:
    print("--> GET /api/invoices/")
    invoices = tenant.api.get("/api/invoices/")["results"]
    for invoice in invoices:
        say(f"{invoice['number']:2}  {invoice['customer']:20}{invoice['total'] / 100:10,.2f}")
    expect(
        [(each["number"], each["net_amount"]) for each in invoices] == list(enumerate(sales, 1)),
        "Each sale has one invoice, and the numbers have no gap.",
    )
    expect(receipts(tenant) == [1] * len(sales), "Each invoice has one receipt.")
    print("--> GET /api/trial-balance/")
    report = tenant.api.get("/api/trial-balance/")
    for account, balance in [*report["balances"].items(), ("total", report["total"])]:
        say(f"{account:24}{balance / 100:10,.2f}")
    expect(report == {"balances": balances, "total": 0}, "Everything was posted exactly once.")


SCENES = [acme, globex]
