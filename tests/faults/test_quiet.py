"""A healthy worker over in-memory logs, with little or nothing to read."""

import asyncio

import msgpack
import pytest

from lagwise.cli.report_tables import print_report
from lagwise.errors import LagwiseError
from lagwise.kafka.control import parse_report
from lagwise.policies.random import Random
from lagwise.runtime.logs import Partition
from lagwise.runtime.sending import send_update
from lagwise.tuning.tuner import Tuner
from lagwise.wire import codec
from lagwise.wire.topics import REPORT
from lagwise.wire.updates import Configure
from lagwise.worker import watchdog
from tests.faults.simulation import Worker, World
from tests.faults.world import Connection, SkippingLoop, wall_ms


def run(scenario):
    async def main():
        world = World(seed=1)
        config = world.config
        message = codec.encode(Configure(0, config.kafka.shards, config.join, config.experiments))
        await send_update(Connection(world.logs, [], world.rng), world.topics, message)
        logs = [Partition(world.topics.routed, n) for n in range(config.kafka.shards)]
        await scenario(world, Worker(world, [*logs, Partition(world.topics.updates, 0)], {}))

    with asyncio.Runner(loop_factory=SkippingLoop) as runner:
        runner.run(main())


def test_windows_close_on_time_between_rare_impressions():
    async def scenario(world, worker):
        window_ms = world.config.experiments["home"].window_ms
        for number in range(5):
            event = {"id": number, "ts": wall_ms(), "experiment": "home", "arm": "a"}
            world.logs[world.sources[0]].append(None, msgpack.packb(event))
            await asyncio.sleep(window_ms / 1000 + 4)
            arm = parse_report(worker.bulletin.notice(REPORT))["experiments"]["home"]["arms"]["a"]
            assert (arm["impressions"], arm["open"]) == (number + 1, 0)

    run(scenario)


def test_a_source_that_stops_answering_ends_the_worker_by_name(monkeypatch):
    async def scenario(world, worker):
        async def reachable(kafka):
            pass

        async def fetch_without_one(wanted, fetch=worker.sources.fetch):
            await asyncio.sleep(1)
            return [piece for piece in await fetch(wanted) if piece.partition != world.sources[-1]]

        monkeypatch.setattr(watchdog, "check_connection", reachable)
        await asyncio.sleep(3)
        worker.sources.fetch = fetch_without_one
        dog = watchdog.Watchdog(world.config.kafka, worker.tenure.signs_of_life)
        with pytest.raises(LagwiseError, match=f"no progress in {world.sources[-1]}, though"):
            await asyncio.wait_for(dog.run(), 150)

    run(scenario)


@pytest.mark.parametrize(
    ("owner", "method"),
    [(Random, "fit"), (Random, "describe"), (Tuner, "observe"), (Tuner, "describe")],
)
def test_an_experiment_s_error_is_shown_and_stops_nothing(owner, method, caplog, capsys):
    sound = getattr(owner, method)

    def fail_for_home(self, *arguments):
        if (arguments[1] if owner is Tuner else self.experiment).policy == "random":
            raise ArithmeticError("singular")
        return sound(self, *arguments)

    async def scenario(world, worker):
        async def later():
            await asyncio.sleep(8)
            return parse_report(worker.bulletin.notice(REPORT))

        await later()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(owner, method, fail_for_home)
            before = (await later())["experiments"]
            event = {"id": 1, "ts": wall_ms(), "experiment": "home", "arm": "a"}
            world.logs[world.sources[0]].append(None, msgpack.packb(event))
            report = await later()
        home, cart = report["experiments"]["home"], report["experiments"]["cart"]
        assert (home["error"], home["arms"]["a"]["impressions"]) == ("ArithmeticError: singular", 1)
        assert (home["version"] > before["home"]["version"] > 0) == (method == "describe")
        assert cart["version"] > before["cart"]["version"]
        assert "error" not in cart
        print_report(report, live=True)
        assert "ERROR: ArithmeticError: singular" in capsys.readouterr().out
        assert caplog.text.count("Traceback") == 1
        mended = (await later())["experiments"]["home"]
        assert mended["version"] > home["version"]
        assert "error" not in mended
        assert mended["delays"].keys() == home["delays"].keys()

    run(scenario)


def test_an_open_transaction_among_the_impressions_holds_up_no_feedback():
    async def scenario(world, worker):
        async def fetch_short_of_the_end(wanted, fetch=worker.sources.fetch):
            await asyncio.sleep(1)
            return [
                piece._replace(end_offset=1) if piece.partition == world.sources[0] else piece
                for piece in await fetch(wanted)
            ]

        worker.sources.fetch = fetch_short_of_the_end
        for number in range(30):
            event = {"impression_id": number, "ts": wall_ms(), "amount": 1}
            world.logs[world.sources[-1]].append(None, msgpack.packb(event))
            await asyncio.sleep(1)
        await asyncio.sleep(10)
        report = parse_report(worker.bulletin.notice(REPORT))
        assert (report["payouts"]["waiting"], report["pipeline"]["clock_ms"]) == (30, None)

    run(scenario)
