import pytest

from lagwise.join.shard import Shard
from lagwise.runtime import intake, reader, tenure
from lagwise.storage.checkpoints import Checkpoints
from lagwise.wire import parts
from tests.faults.simulation import simulate


@pytest.fixture(autouse=True)
def unhurried(monkeypatch):
    """Fewer, larger steps: the faults are what is being tested."""
    monkeypatch.setattr(tenure, "PACE_S", 1.5)
    # So that the clock keeps close behind a short stream, and state expires during the faults.
    monkeypatch.setattr(reader, "RECENT_EVENTS", 8)


@pytest.fixture
def in_parts(monkeypatch):
    """Batches take several records, and other workers' records soon come between them."""
    monkeypatch.setattr(parts, "MAX_RECORD_BYTES", 1500)
    monkeypatch.setattr(parts, "ABANDONED_AFTER_RECORDS", 2)


@pytest.mark.parametrize("seed", range(200))
def test_exact_through_faults(seed):
    simulate(seed)


@pytest.mark.parametrize("seed", range(30))
def test_exact_when_batches_come_in_parts(seed, in_parts):
    simulate(seed)


def test_it_catches_an_intake_that_trusts_scattered_parts(monkeypatch, in_parts):
    monkeypatch.setattr(intake, "arrived_whole", lambda offsets: True)
    assert some_seed_fails()


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(200, 5000))
def test_exact_through_many_more_faults(seed):
    simulate(seed)


def some_seed_fails():
    with pytest.raises((AssertionError, ExceptionGroup)) as caught:
        for seed in range(200):
            simulate(seed)
    return "to repeat" in caught.value.__notes__[0]


def test_it_catches_a_shard_that_ignores_offset_marks(monkeypatch):
    monkeypatch.setattr(Shard, "_unseen", lambda self, batch, codes: batch)
    assert some_seed_fails()


@pytest.mark.parametrize(
    "order", [(1, 0, 2), (0, 2, 1)], ids=["manifest first", "tombstones early"]
)
def test_it_catches_a_wrong_commit_order(monkeypatch, order):
    class Reordered:
        """Holds back a checkpoint's three appends, and makes them in another order."""

        def __init__(self, changelog):
            self.changelog, self.steps = changelog, []

        async def append(self, changes):
            self.steps.append(changes)
            if len(self.steps) < 3:
                return []
            steps, self.steps = self.steps, []
            return [at for step in order for at in await self.changelog.append(steps[step])]

    honest = Checkpoints.__init__
    monkeypatch.setattr(
        Checkpoints, "__init__", lambda self, store, log: honest(self, store, Reordered(log))
    )
    assert some_seed_fails()
