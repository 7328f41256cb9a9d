"""What incentives have been promised. What has been paid is in the books."""

from typing import Any

import numpy as np

from lagwise.rows import MICROS, NEVER_MS, Array
from lagwise.statistics.base import Outcomes, Statistic, Sums
from lagwise.statistics.counts import Books
from lagwise.statistics.money import as_micros, as_money

# Debts lapse together in this many steps a horizon, and so at most one step late.
STEPS = 256


class Offers(Statistic):
    """An offer is redeemed when the user picks its arm. Its amount is then owed until payouts
    cover it, or until the horizon, past which none can join."""

    name = f"{Books.name}.offers"
    lasting = True

    def __init__(self, horizon_ms: int) -> None:
        super().__init__(made=(), redeemed=())
        self.horizon_ms, self.step_ms = horizon_ms, max(horizon_ms // STEPS, 1)
        self.owed_micros: dict[int, int] = {}  # by the last moment at which it can be paid
        self.now_ms = -NEVER_MS

    def shown(self, rows: Array, sign: int) -> None:
        if (made := rows["offer_amount"] > 0).any():
            self.add("made", rows["arm"][made], sign)
            self.add("redeemed", rows["arm"][made & rows["offer"]], sign)
            self._owe(rows, sign * _promised_micros(rows))

    def credited(self, outcomes: Outcomes, sign: int) -> None:
        if outcomes.cost_micros.any():
            covered = outcomes.cost_micros.clip(0, _promised_micros(outcomes.rows))
            self._owe(outcomes.rows, -sign * covered)

    def advance(self, now_ms: int) -> None:
        self.now_ms = now_ms
        for last_ms in [last_ms for last_ms in self.owed_micros if last_ms < now_ms]:
            del self.owed_micros[last_ms]

    def summary(self, now_ms: int) -> Sums:
        owed = divmod(sum(self.owed_micros.values()), MICROS)
        return self.sums | {"pooled_owed": np.array(owed, float)}

    def save(self) -> Any:
        owed = as_money(np.array(list(self.owed_micros.values()), object))
        return self.sums, list(self.owed_micros), owed, self.now_ms

    def load(self, saved: Any) -> None:
        sums, moments, owed, self.now_ms = saved
        super().load(sums)
        self.owed_micros = dict(zip(moments, map(as_micros, owed), strict=True))

    def _owe(self, rows: Array, micros: Array) -> None:
        last_ms = -(-(rows["ts"] + self.horizon_ms) // self.step_ms) * self.step_ms
        live = (micros != 0) & (last_ms >= self.now_ms)
        moments, places = np.unique(last_ms[live], return_inverse=True)
        totals = np.zeros((len(moments), 2))
        np.add.at(totals, places, as_money(micros[live]))
        for moment, total in zip(moments.tolist(), totals, strict=True):
            self.owed_micros[moment] = self.owed_micros.get(moment, 0) + as_micros(total)


def _promised_micros(rows: Array) -> Array:
    return np.asarray(np.rint(rows["offer_amount"].clip(0) * MICROS) * rows["offer"], np.int64)
