from typing import ClassVar

from django.db import models


class Payment(models.Model):
    account = models.CharField(max_length=32)
    amount = models.IntegerField()
    currency = models.CharField(max_length=3)

    objects: ClassVar[models.Manager["Payment"]] = models.Manager()

    def __str__(self) -> str:
        return f"{self.amount} {self.currency}"


class Marker(models.Model):
    """The least that a key can cost in SQL: one row under a unique index."""

    key = models.UUIDField(primary_key=True)

    def __str__(self) -> str:
        return str(self.key)
