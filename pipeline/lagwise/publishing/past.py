"""The snapshots that are kept to roll back to, oldest first: the older, the farther apart."""

from itertools import pairwise

from lagwise.errors import UsageError
from lagwise.policies.choosing import Snapshot

# They are spaced by at least this share of their age, and by at least this long.
SPACING = 0.5
STEP_MS = 5000
# Large ones are thinned out to fit in this many bytes, but never to fewer than these.
MOST_BYTES, FEWEST = 32 * 2**20, 3


def with_newest(past: list[Snapshot], snapshot: Snapshot) -> list[Snapshot]:
    if past and snapshot.stamp_ms - past[-1].stamp_ms < STEP_MS:
        return past
    kept = past[:1]
    for older, newer in pairwise([*past[1:], snapshot]):
        gap_ms, age_ms = newer.stamp_ms - kept[-1].stamp_ms, snapshot.stamp_ms - newer.stamp_ms
        if gap_ms > SPACING * age_ms:
            kept.append(older)
    size = sum(getattr(value, "nbytes", 0) for value in snapshot.parameters.values())
    while len(kept) >= max(MOST_BYTES // max(size, 1), FEWEST):
        kept = kept[::2]
    return [*kept, snapshot]


def latest_within(past: list[Snapshot], version: int | None, before_ms: int | None) -> Snapshot:
    for snapshot in reversed(past):
        if (version is None or snapshot.version <= version) and (
            before_ms is None or snapshot.stamp_ms <= before_ms
        ):
            return snapshot
    versions = ", ".join(str(snapshot.version) for snapshot in past) or "none"
    raise UsageError(f"no snapshot that old is kept; the kept versions are: {versions}")
