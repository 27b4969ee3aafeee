from decimal import Decimal

CURRENCY = "USD"
PLACES = 12


def as_text(amount: Decimal) -> str:
    """An amount with no exponent and no trailing zeros."""
    return f"{amount.normalize() + 0:f}" if amount else "0"


def rounded(amount: Decimal) -> Decimal:
    return round(amount, PLACES)
