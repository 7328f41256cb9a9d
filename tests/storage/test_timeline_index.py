import numpy as np
import pytest

from lagwise.rows import NEVER_MS, records
from lagwise.storage import index
from lagwise.storage.timeline import Timeline, distinct_moments

# Some share their first four bytes, and some end in NULs or spaces.
USERS = np.array([b"aaaa1", b"aaaa2", b"aaaa", b"aaaa ", b"\xff" * 12, b"\0\0\0\0z", b"b"], "S12")


@pytest.mark.parametrize("seed", range(30))
def test_it_answers_as_a_scan_does(seed, monkeypatch):
    monkeypatch.setattr(index, "SMALL_RUN", 0)
    monkeypatch.setattr("lagwise.storage.timeline.BUSY_ROWS", [0, 16, 1000][seed % 3])
    rng, timeline = np.random.default_rng(seed), Timeline()
    drift = np.arange(120) * (seed % 2)
    rows = records(user=rng.choice(USERS[:-1], 120), ts=rng.integers(-20, 20, 120) + drift)
    for start, stop in ((0, 80), (80, 110), (110, 118), (118, 120)):
        timeline.add(rows[start:stop], start)
    users, starts = rng.choice(USERS, 60), rng.integers(-25, 145, 60)
    ends = starts + rng.integers(-2, 30, 60)
    which, numbers = timeline.between(users, starts, ends)
    latest, earliest = timeline.latest(users, starts), timeline.earliest(users, starts)
    for n, (user, start, end) in enumerate(zip(users, starts, ends, strict=True)):
        own, ts = rows["user"] == user, rows["ts"]
        inside = own & (start <= ts) & (ts <= end)
        assert sorted(numbers[which == n]) == inside.nonzero()[0].tolist()
        assert latest[n] == ts[own & (ts <= start)].max(initial=-NEVER_MS)
        assert earliest[n] == ts[own & (ts >= start)].min(initial=NEVER_MS)
    moments = zip(*distinct_moments(rows["user"], rows["ts"]), strict=True)
    assert list(moments) == sorted(set(rows.tolist()))
