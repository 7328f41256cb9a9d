import asyncio

import pytest

from lagwise.errors import StoredStateError
from lagwise.runtime.publishing import PublisherRunner
from lagwise.storage.memory import MemoryStore
from tests.formats.stored import CONFIG, TOPICS, Stored


async def tick(logs, runner):
    offset = await runner.tick(0)
    await runner.consume(offset, logs.logs[TOPICS.updates].records[offset][1])


def test_after_a_failed_record_nothing_is_applied_or_saved():
    async def scenario(stored):
        await stored.append(stored.publishing.log, [(None, b"\x01damaged")])
        for step in (
            stored.catch_up,
            lambda: tick(stored, stored.publishing),
            stored.publishing.checkpoint,
        ):
            with pytest.raises(StoredStateError, match="damaged"):
                await step()

    asyncio.run(scenario(stored := Stored()))
    assert stored.logs[TOPICS.publisher_state].end == 0


@pytest.mark.parametrize(("each_s", "due"), [(0.001, False), (0.5, True)])
def test_slow_fits_bring_a_checkpoint_forward(each_s, due):
    clock_s = (each_s * reading for reading in range(1000))
    logs = Stored()
    runner = PublisherRunner(CONFIG, logs, MemoryStore(), "own", lambda: next(clock_s))
    for _ in range(10):
        asyncio.run(tick(logs, runner))
    assert (runner.checkpoints_owed >= 1) == due
