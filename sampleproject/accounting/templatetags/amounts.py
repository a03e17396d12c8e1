from decimal import Decimal

from django import template

register = template.Library()


@register.filter
def money(cents: int) -> str:
    """An amount as people write it: 123450 becomes 1,234.50."""
    return f"{Decimal(cents).scaleb(-2):,}"
