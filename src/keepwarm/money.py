"""Exact money.

Amounts are whole picodollars. A price per million tokens with up to six decimals is then a whole
number per token, so products and sums never round.
"""

import re
from decimal import Context, Decimal
from typing import TypeAlias

from keepwarm.errors import UsageError

Money: TypeAlias = int

DOLLAR: Money = 10**12
CENT: Money = DOLLAR // 100
_LARGEST_USD = 1_000_000
_AMOUNT = re.compile(r"\$?\s*(\d+\.?\d*|\.\d+)\s*(?:\$|usd)?", re.ASCII | re.IGNORECASE)


def from_usd(dollars: Decimal | str | int) -> Money:
    return round(Decimal(dollars) * DOLLAR)


def per_token(usd_per_million: Decimal | str | int) -> Money:
    return from_usd(Decimal(usd_per_million) / 1_000_000)


def to_usd(amount: Money) -> float:
    """For JSON and charts only; a float is never summed."""
    return amount / DOLLAR


def exact_usd(amount: Money) -> str:
    """Every digit and no exponent: `0.00127415`."""
    return f"{Decimal(amount).scaleb(-12).normalize():f}"


def format_usd(amount: Money, *, signed: bool = False, exact: bool = False) -> str:
    """Show an amount to the cent or, if it is less than a cent, to two significant digits.

    `exact` loses no digit. It is for a typed limit, a chart's axis and the lab's evidence.
    """
    dollars = Decimal(abs(amount)).scaleb(-12)
    if exact and amount % CENT:
        digits = exact_usd(abs(amount))
    elif 0 < abs(amount) < CENT:
        digits = f"{Context(prec=2).normalize(dollars):f}"
    else:
        digits = f"{dollars:,.2f}"
    sign = "-" if amount < 0 else "+" if signed and amount else ""
    return f"{sign}${digits}"


def parse_usd(text: str) -> Decimal:
    """Read dollars as people type them: `1`, `.50`, `$2.50`."""
    match = _AMOUNT.fullmatch(text.strip())
    if not match or Decimal(match[1]) > _LARGEST_USD:
        hint = "; write decimals with a point, and no commas" if "," in text else ""
        raise UsageError(f"expected dollars from 0 to {_LARGEST_USD}, such as 1 or 0.50{hint}")
    return Decimal(match[1])
