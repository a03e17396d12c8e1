from django.contrib.auth.models import AbstractUser
from django.db import models


class Company(models.Model):
    """A tenant. It has its own books, invoice numbers and idempotency keys."""

    name = models.CharField(max_length=200)
    # Each sender shows its secret when the endpoint is registered. Blank turns the endpoint off.
    stripe_webhook_secret = models.CharField(max_length=200, blank=True)
    bank_webhook_secret = models.CharField(max_length=200, blank=True)

    class Meta:
        verbose_name_plural = "companies"

    def __str__(self) -> str:
        return self.name


class User(AbstractUser):
    # Support staff have none.
    company = models.ForeignKey(Company, models.PROTECT, null=True, blank=True)
