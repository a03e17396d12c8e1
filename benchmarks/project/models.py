from typing import ClassVar

from django.db import models


class Payment(models.Model):
    account = models.CharField(max_length=32)
    amount = models.IntegerField()
    currency = models.CharField(max_length=3)

    objects: ClassVar[models.Manager["Payment"]] = models.Manager()

    def __str__(self) -> str:
        return f"{self.amount} {self.currency}"
