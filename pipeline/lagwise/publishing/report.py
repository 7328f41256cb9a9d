"""The parts of the report that come straight from the books and the shards."""

from collections.abc import Collection
from typing import Any

import numpy as np

from lagwise.policies.base import Evidence
from lagwise.rows import MICROS, NEVER_MS
from lagwise.statistics.money import as_micros
from lagwise.wire.updates import ShardReport


def describe_arms(evidence: Evidence) -> dict[str, dict[str, Any]]:
    books = {name.removeprefix("books."): total for name, total in evidence.sums.items()}
    columns = {
        "impressions": books["impressions"].astype(int),
        "open": (books["impressions"] - books["closed"]).astype(int),
        "converted": books["converted"].astype(int),
        # Revisions leave dust far below a millionth; `+ 0` turns -0.0 into 0.0.
        "reward": books["reward"].round(9) + 0,
        "late": books["late"].astype(int),
        "abandoned": books["abandoned"].astype(int),
        "cost": np.array([as_micros(money) / MICROS for money in books["cost"]]),
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return {
        arm: dict(zip(columns, row, strict=True))
        for arm, row in zip(evidence.arms, rows, strict=True)
    }


def describe_pipeline(
    reports: Collection[ShardReport], shards: int, stamp_ms: int
) -> dict[str, Any]:
    clock_ms = min((report.now_ms for report in reports), default=-NEVER_MS)
    lags: dict[str, int] = {}
    positions: dict[str, int] = {}
    for report in reports:
        lags |= {source: max(lag, lags.get(source, 0)) for source, lag in report.lags.items()}
        positions |= {s: min(at, positions.get(s, at)) for s, at in report.positions.items()}
    return {
        "stamp_ms": stamp_ms,
        "clock_ms": None if clock_ms == -NEVER_MS else clock_ms,
        "lag": sum(lags.values()),
        "sources": dict(sorted(lags.items())),
        "positions": dict(sorted(positions.items())),
        "shards": shards,
        "reporting": {
            str(report.shard): {
                "offset": report.offset,
                "stamp_ms": report.stamp_ms,
                "remembered": report.remembered,
            }
            for report in sorted(reports, key=lambda report: report.shard)
        },
    }
