import base64

import factory
from factory.django import DjangoModelFactory
from rest_framework.authtoken.models import Token

from accounting.models import Payout
from accounts.models import Company, User


def secret(text):
    return "whsec_" + base64.b64encode(text.encode().ljust(24, b".")).decode()


class CompanyFactory(DjangoModelFactory):
    name = factory.Sequence("Company {}".format)
    stripe_webhook_secret = factory.Sequence(lambda n: secret(f"stripe {n}"))
    bank_webhook_secret = factory.Sequence(lambda n: secret(f"bank {n}"))

    class Meta:
        model = Company


class UserFactory(DjangoModelFactory):
    username = factory.Sequence("user{}".format)
    company = factory.SubFactory(CompanyFactory)

    class Meta:
        model = User


class TokenFactory(DjangoModelFactory):
    user = factory.SubFactory(UserFactory)

    class Meta:
        model = Token


class PayoutFactory(DjangoModelFactory):
    company = factory.SubFactory(CompanyFactory)
    payee = factory.Sequence("Supplier {}".format)
    amount = 5000

    class Meta:
        model = Payout


class InvoiceBody(factory.DictFactory):
    customer = factory.Sequence("Customer {}".format)
    net_amount = 10000


class CheckoutBody(InvoiceBody):
    card = "visa"


class PayoutBody(factory.DictFactory):
    payee = factory.Sequence("Supplier {}".format)
    amount = 5000


class TransactionBody(factory.DictFactory):
    description = factory.Sequence("Transaction {}".format)
    postings = factory.LazyAttribute(
        lambda body: [
            {"account": "expenses", "amount": body.amount},
            {"account": "bank", "amount": -body.amount},
        ]
    )

    class Params:
        amount = 9000
