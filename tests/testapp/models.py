from django.db import models


class Company(models.Model):
    name = models.CharField(max_length=100)

    def __str__(self):
        return self.name


class Payment(models.Model):
    """The effect that must happen once. Nothing here is unique, so a duplicate would show."""

    reference = models.CharField(max_length=255, default="")
    amount = models.IntegerField(default=0)
    company = models.ForeignKey(Company, null=True, on_delete=models.CASCADE)

    def __str__(self):
        return self.reference
