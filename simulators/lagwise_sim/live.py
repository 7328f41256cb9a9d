"""The same users on real Kafka: a `Client` serves them, and a worker process learns from them.

Steps then pass in real time, a thousand a second, and snapshots come when the worker sends them.
"""

import asyncio
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tomli_w
from msgspec import to_builtins

from lagwise.broker import LocalBroker
from lagwise.broker.java import TETHER
from lagwise.config.loading import ENVIRONMENT_PREFIX, config_from
from lagwise.config.schema import KINDS, Config, Kafka, Kind
from lagwise.config.security import SECRET_VARIABLES
from lagwise.durations import wall_ms
from lagwise.errors import LagwiseError
from lagwise.kafka.control import read_report
from lagwise.serving.client import Client
from lagwise.wire.columns import Columns
from lagwise.wire.scalars import FUTURE_MS
from lagwise_sim.recording import rows_of
from lagwise_sim.runner import Progress, Run, play
from lagwise_sim.site import Answer, Desk, Question, Site
from lagwise_sim.trial import Trial

PATIENCE_S = 120
STOP_S = 10
STALE_MS = 3000


class Worker:
    """`lagwise run` on a config of its own. It dies with this process at the latest."""

    def __init__(self, table: dict[str, Any], directory: Path, *options: str) -> None:
        path, self._log = directory / "lagwise.toml", directory / "worker.log"
        path.write_text(tomli_w.dumps(table | {"data_dir": str(directory / "data")}), "utf-8")
        # An override, such as LAGWISE_NAME, could point it at a real deployment.
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(ENVIRONMENT_PREFIX) or name in SECRET_VARIABLES.values()
        }
        command = [sys.executable, "-m", "lagwise", "run", "--config", str(path), *options]
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", TETHER, "worker", *command],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=environment,
                start_new_session=True,
            )

    def check(self) -> None:
        if self._process.poll() is not None:
            last = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise LagwiseError(f"the worker has stopped: {last.removeprefix('lagwise: ')}")

    def wait_until(self, condition: Callable[[], bool], what: str) -> None:
        deadline_s = time.monotonic() + PATIENCE_S
        while not condition():
            self.check()
            if time.monotonic() > deadline_s:
                raise LagwiseError(f"the worker did not {what} in {PATIENCE_S}s: is Kafka well?")
            time.sleep(0.1)

    def stop(self) -> None:
        with self._process as process, suppress(subprocess.TimeoutExpired):
            process.terminate()
            process.wait(STOP_S)


class LiveSite(Site):
    def __init__(self, config: Config, worker: Worker, seed: int) -> None:
        super().__init__(config, wall_ms())
        self.config, self.worker = config, worker
        self.client = Client(config, wait_s=0, seed=seed, clock=lambda: self.now_ms)
        self._behind_ms = 0

    def open(self) -> None:
        """Step 0 is when the first snapshot has come."""
        self.worker.wait_until(lambda: self.client.status().ready, "publish a snapshot")
        self.start_ms = self.now_ms = wall_ms()

    def ask(self, desk: Desk[Question, Answer], question: Question) -> Answer:
        return desk.through_client(self, self.client, question)

    def advance(self, step: int) -> None:
        """On a busy machine the steps slow down: users must not outrun the worker."""
        self.at(step)
        super().advance(step)
        self.worker.check()
        self.worker.wait_until(self._snapshot_is_fresh, "publish a new snapshot")
        self._behind_ms = max(self._behind_ms, wall_ms() - self.now_ms)
        time.sleep(max(self.now_ms + self._behind_ms - wall_ms(), 0) / 1000)

    def finish(self) -> dict[str, Any]:
        self._send_due()
        return wait_until_read(self.client, self.worker)

    def _snapshot_is_fresh(self) -> bool:
        return wall_ms() - self.client.snapshot(self.name).stamp_ms < STALE_MS

    def _send(self, kind: Kind, events: Columns) -> None:
        send = self.client.payout if kind == "payouts" else self.client.convert
        for event in rows_of(events):
            # The last feedback is sent before its time; a worker would refuse it an hour early.
            if event["ts"] <= self.now_ms + FUTURE_MS:
                send(**event)


def wait_until_read(client: Client, worker: Worker) -> dict[str, Any]:
    """The first report that has every event of this client."""
    client.flush(PATIENCE_S)
    sent = {kind: box.delivered for kind, box in client.status().events.items()}
    report: dict[str, Any] = {}

    def all_read() -> bool:
        report.update(asyncio.run(read_report(client.config)))
        return all(report[kind]["read"] >= sent[kind] for kind in KINDS)

    worker.wait_until(all_read, "read every event")
    return report


@contextmanager
def local_kafka() -> Iterator[Config]:
    with TemporaryDirectory(prefix="lagwise-") as directory, LocalBroker(directory) as broker:
        yield Config(kafka=Kafka(brokers=broker.address, shards=2))


def fresh_name(cluster: Config) -> str:
    """It starts like the config's own topics, so that rights granted by prefix cover it."""
    return f"{cluster.name[:80]}.sim-{secrets.token_hex(4)}"


def run_live(
    trial: Trial, seed: int, cluster: Config, name: str, progress: Progress | None = None
) -> Run:
    """Takes only the `[kafka]` table of `cluster`, and makes a deployment called `name` there."""
    users, table = trial.start(seed)
    kafka = to_builtins(cluster.kafka)
    kafka["session_timeout"] = f"{kafka.pop('session_timeout_ms', Kafka().session_timeout_ms)}ms"
    table |= {"name": name, "kafka": kafka}
    config = config_from(table)
    with ExitStack() as stack:
        worker = Worker(table, Path(stack.enter_context(TemporaryDirectory(prefix="lagwise-"))))
        stack.callback(worker.stop)
        site = LiveSite(config, worker, seed)
        stack.enter_context(site.client)
        site.open()
        return play(users, site, progress)
