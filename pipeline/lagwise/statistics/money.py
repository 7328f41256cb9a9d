"""Totals of money, as two floats: the whole units, and the millionths that are left over.

One 64-bit integer of millionths would wrap round at 9.2e12. These are exact up to 9e15, and past
that they only round.

>>> total = as_money(np.array([10**15 + 1] * 10_000 + [-250_000])).sum(axis=0)
>>> as_micros(total)
9999999999999760000
"""

import numpy as np

from lagwise.rows import MICROS, Array


def as_money(micros: Array) -> Array:
    """(amounts, 2), to be added up."""
    return np.column_stack([micros // MICROS, micros % MICROS]).astype(float)


def as_micros(money: Array) -> int:
    whole, rest = money.tolist()
    return int(whole) * MICROS + int(rest)
