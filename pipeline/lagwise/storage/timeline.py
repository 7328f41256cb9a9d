"""Rows by user and time, so that one very busy user costs no more than many quiet ones."""

import numpy as np

from lagwise.rows import NEVER_MS, Array
from lagwise.storage.index import NO_ROWS, ROW_MASK, Index, Run

# Big-endian and never negative, so that the bytes sort as the values do.
_ENTRY = np.dtype([("user", "S12"), ("ts", ">i8"), ("place", ">u4")])
BUSY_ROWS = 32  # of one user: past this, numpy's own search is the quicker


class _Stretch(Run):
    """Comparing whole entries is slow, so a search first narrows by time and by a user's first
    four bytes."""

    def __init__(self, base: int, entries: Array) -> None:
        super().__init__(base, entries)
        times = _times(entries)
        self.first_ms, self.last_ms, self._heads = times.min(), times.max(), _heads(entries)

    def after(self, probes: Array) -> Array:
        """For each probe, the place of the first entry that is greater."""
        heads = _heads(probes)
        lows = self._heads.searchsorted(heads)
        open_ = (self._heads.take(lows, mode="clip") == heads).nonzero()[0]
        highs = self._heads.searchsorted(heads[open_], "right")
        if (busy := highs - lows[open_] > BUSY_ROWS).any():
            lows[open_[busy]] = self.entries.searchsorted(probes.take(open_[busy]), "right")
            open_, highs = open_[~busy], highs[~busy]
        while len(open_):
            middles = (lows[open_] + highs) // 2
            beyond = self.entries.take(middles) > probes.take(open_)
            lows[open_[~beyond]] = middles[~beyond] + 1
            highs[beyond] = middles[beyond]
            unsettled = lows[open_] < highs
            open_, highs = open_[unsettled], highs[unsettled]
        return lows


class Timeline(Index[_Stretch]):
    def __init__(self) -> None:
        super().__init__(_Stretch)

    def between(self, users: Array, starts_ms: Array, ends_ms: Array) -> tuple[Array, Array]:
        """Each user's rows in an inclusive range: which range, and the row number."""
        order, lows = _in_order(users, starts_ms - 1, ROW_MASK)
        starts_ms, ends_ms = starts_ms[order], ends_ms[order]
        highs = _pack(users[order], ends_ms, ROW_MASK)
        which, numbers = [NO_ROWS], [NO_ROWS]
        for run in self.runs:
            if len(near := ((starts_ms <= run.last_ms) & (ends_ms >= run.first_ms)).nonzero()[0]):
                among, found = self._rows(run, run.after(lows[near]), run.after(highs[near]))
                which.append(order[near[among]])
                numbers.append(found)
        return np.concatenate(which), np.concatenate(numbers)

    def latest(self, users: Array, ts: Array) -> Array:
        """The time of each user's last row at or before `ts`; -NEVER_MS if there is none."""
        return self._nearest(users, ts, earlier=True)

    def earliest(self, users: Array, ts: Array) -> Array:
        """The time of each user's first row at or after `ts`; NEVER_MS if there is none."""
        return self._nearest(users, ts - 1, earlier=False)

    def _nearest(self, users: Array, ts: Array, earlier: bool) -> Array:
        """Of the rows up to `ts`, or else of those after it."""
        order, probes = _in_order(users, ts, ROW_MASK)
        users, ts = users[order], ts[order]
        nearest = np.full(len(users), -NEVER_MS if earlier else NEVER_MS)
        nearer = np.maximum if earlier else np.minimum
        for run in reversed(self.runs) if earlier else self.runs:
            low_ms, high_ms = (nearest, ts) if earlier else (ts, nearest)
            if len(near := ((low_ms < run.last_ms) & (high_ms >= run.first_ms)).nonzero()[0]):
                at = run.after(probes[near]) - earlier
                found = run.entries.take(at, mode="clip")
                theirs = (at >= 0) & (at < len(run.entries))
                theirs &= found.view(_ENTRY)["user"] == users[near]
                near = near[theirs]
                nearest[near] = nearer(nearest[near], _times(found)[theirs])
        answers = np.empty_like(nearest)
        answers[order] = nearest
        return answers

    def _entries(self, rows: Array, places: Array) -> Array:
        return _in_order(rows["user"], rows["ts"], places)[1]

    def _places(self, entries: Array) -> Array:
        return entries.view(_ENTRY)["place"].astype(np.int64)


def distinct_moments(users: Array, ts: Array) -> tuple[Array, Array]:
    """Each pair of a user and a time, once."""
    entries = np.sort(_in_order(users, ts, 0)[1], kind="stable")
    entries = entries[np.append(True, entries[1:] != entries[:-1])[: len(entries)]]
    return entries.view(_ENTRY)["user"], _times(entries)


def _in_order(users: Array, ts: Array, places: Array | np.uint64 | int) -> tuple[Array, Array]:
    """Entries by their heads, which is quick and nearly sorted, and where each came from."""
    entries = _pack(users, ts, places)
    keys = _heads(entries).astype(np.int64) << 31 | np.arange(len(entries))
    order = np.sort(keys) & 2**31 - 1
    return order, entries.take(order)


def _pack(users: Array, ts: Array, places: Array | np.uint64 | int) -> Array:
    entries = np.empty(len(users), _ENTRY)
    entries["user"], entries["ts"], entries["place"] = users, ts + NEVER_MS, places
    return entries.view(f"S{_ENTRY.itemsize}")


def _heads(entries: Array) -> Array:
    return entries.view(">u4")[:: _ENTRY.itemsize // 4].astype(np.uint32)


def _times(entries: Array) -> Array:
    return np.asarray(entries.view(_ENTRY)["ts"] - NEVER_MS)
