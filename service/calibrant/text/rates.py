"""Printing rates, however small."""

import math


def percents(*rates: float) -> list[str]:
    """Format rates as percentages with two significant digits, or up to four to tell them apart."""
    smallest = min((100 * min(rate, 1 - rate) for rate in rates if 0 < rate < 1), default=1)
    least = min(max(1 - math.floor(math.log10(smallest)), 1), 12)
    for decimals in range(least, least + 3):
        texts = [f"{rate:.{decimals}%}" for rate in rates]
        if len(set(texts)) == len(set(rates)):
            break
    return texts


def duration(microseconds: float) -> str:
    """Format a duration in the largest unit that fits, such as "3 days"."""
    seconds = microseconds / 1e6
    units = {"day": 86_400, "hour": 3_600, "minute": 60}
    name = next((name for name, size in units.items() if seconds >= size), "second")
    amount = f"{seconds / units.get(name, 1):,.1f}".removesuffix(".0")
    return f"{amount} {name}{'s' * (amount != '1')}"
