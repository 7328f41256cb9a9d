"""The count of every verdict."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
from msgspec import Struct

from lagwise.config.schema import Kind
from lagwise.rows import MICROS, Array, Feedback

VERDICTS: dict[Kind, tuple[str, ...]] = {
    "impressions": ("accepted", "duplicate", "stale", "invalid"),
    "conversions": ("joined", "late", "waiting", "unmatched", "duplicate", "invalid"),
    "payouts": ("joined", "waiting", "unmatched", "duplicate", "invalid"),
}
AMOUNTS = ("joined", "waiting", "unmatched")


class Verdicts(Struct):
    """Keys are "kind.verdict", and for payouts' amounts "whole.verdict" and "micros.verdict":
    in millionths alone, they could outgrow the 64 bits of a stored integer."""

    counts: dict[str, int] = {}

    def add(self, kind: str, verdict: str, count: int | np.integer) -> None:
        if count:
            self.counts[f"{kind}.{verdict}"] = self.counts.get(f"{kind}.{verdict}", 0) + int(count)

    def add_feedback(self, verdict: str, rows: Array, mask: Array, sign: int = 1) -> None:
        if not mask.any():
            return
        payouts = (rows["kind"] == Feedback.PAYOUT) & mask
        paid = np.count_nonzero(payouts)
        self.add("conversions", verdict, sign * (np.count_nonzero(mask) - paid))
        if paid:
            self.add("payouts", verdict, sign * paid)
            whole, micros = np.divmod(rows["value"][payouts].astype(np.int64), MICROS)
            self.add("whole", verdict, sign * whole.sum())
            self.add("micros", verdict, sign * micros.sum())


def totals(parts: Iterable[dict[str, int]], organic: bool) -> dict[str, Any]:
    """The report's first three sections."""
    counts: Counter[str] = Counter()
    for part in parts:
        counts.update(part)
    report: dict[str, Any] = {}
    for kind, verdicts in VERDICTS.items():
        each = {verdict: counts[f"{kind}.{verdict}"] for verdict in verdicts}
        report[kind] = {"read": sum(each.values()), **each}
    report["payouts"]["amount"] = {
        name: (counts[f"whole.{name}"] * MICROS + counts[f"micros.{name}"]) / MICROS
        for name in AMOUNTS
    }
    if organic:
        report["conversions"]["organic"] = counts["conversions.organic"]
    return report
