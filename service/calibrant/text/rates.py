"""Printing rates, however small."""

import math


def percents(*rates: float) -> list[str]:
    """Each with two significant digits at least, and up to four if that tells them apart."""
    smallest = min((100 * min(rate, 1 - rate) for rate in rates if 0 < rate < 1), default=1)
    least = min(max(1 - math.floor(math.log10(smallest)), 1), 12)
    for decimals in range(least, least + 3):
        texts = [f"{rate:.{decimals}%}" for rate in rates]
        if len(set(texts)) == len(set(rates)):
            break
    return texts
