"""Times `lagwise run` on a filled workload, as the peers are timed."""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from benchmarks.cores import peak_memory_mib, pin_broker, pinned
from benchmarks.peers import Job, Result
from benchmarks.workload import Totals
from lagwise.config.loading import config_from
from lagwise.config.schema import KINDS, Config
from lagwise.errors import LagwiseError
from lagwise.kafka.boards import Board
from lagwise.kafka.control import parse_report
from lagwise.wire.topics import REPORT, Topics

Report = dict[str, Any]


@dataclass(frozen=True)
class Running:
    config: Config
    process: subprocess.Popen[bytes]
    log: Path

    def cpu_s(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def reports_until(self, done: Any, timeout_s: float = 900) -> list[Report]:
        """Every report up to the first for which `done` holds."""

        async def follow() -> list[Report]:
            board, reports = Board(lambda subject: subject == REPORT), []
            topic = Topics.of(self.config.name).reports
            async with aclosing(board.follow(self.config.kafka, topic)) as news:
                async for subjects in news:
                    reports += [parse_report(board.notices[REPORT])] if subjects else []
                    if subjects and done(reports[-1]):
                        break
            return reports

        async def watch() -> list[Report]:
            following, deadline_s = asyncio.create_task(follow()), time.monotonic() + timeout_s
            while not (await asyncio.wait([following], timeout=1))[0]:
                if self.process.poll() is not None or time.monotonic() > deadline_s:
                    raise LagwiseError(
                        f"the worker did not finish:\n{self.log.read_text()[-2000:]}"
                    )
            return following.result()

        return asyncio.run(watch())


@contextmanager
def running(table: dict[str, Any], directory: Path, pin: bool = True) -> Iterator[Running]:
    directory.mkdir(parents=True, exist_ok=True)
    path, log = directory / "lagwise.toml", directory / "worker.log"
    path.write_text(tomli_w.dumps(table | {"data_dir": str(directory / "data")}))
    command = [sys.executable, "-m", "lagwise", "run", "--config", str(path)]
    with (
        log.open("wb") as output,
        subprocess.Popen(pinned(command) if pin else command, stderr=output) as process,
    ):
        try:
            yield Running(config_from(table), process, log)
        finally:
            process.terminate()


def fresh_table(job: Job, experiment: dict[str, Any] | None = None, **join: Any) -> dict[str, Any]:
    """A new deployment that reads the job's topics."""
    table = job.workload.config(job.broker.address, f"{job.name}-{uuid.uuid4().hex[:6]}")
    for kind in job.workload.kinds:
        table[kind] = table.get(kind, {}) | {"topic": f"{job.name}.{kind}"}
    for settings in table["experiments"].values():
        settings |= experiment or {}
    table["kafka"]["shards"] = 4
    table["join"] |= join
    return table


def events_read(report: Report) -> int:
    return sum(report[kind]["read"] for kind in KINDS)


def rate(reports: list[Report], first_event: float, last_event: float) -> float:
    """Between the first reports that have these many events, by the shards' own stamps."""
    first, last = (
        next(r for r in reports if events_read(r) >= n) for n in (first_event, last_event)
    )
    first_ms, last_ms = (
        max(shard["stamp_ms"] for shard in report["pipeline"]["reporting"].values())
        for report in (first, last)
    )
    return 1000 * (events_read(last) - events_read(first)) / max(last_ms - first_ms, 1)


def lagwise(job: Job) -> Result:
    with _finished(job, fresh_table(job)) as (worker, reports, _):
        events_per_s = rate(reports, job.totals.events / 3, job.totals.events)
        return Result(events_per_s, job.totals.joined, peak_memory_mib(worker.process.pid))


def lagwise_by_cpu(job: Job, experiment: dict[str, Any] | None = None, **join: Any) -> Report:
    """Over the whole run but its start-up. Large models report too seldom to be timed by that."""
    with _finished(job, fresh_table(job, experiment, **join)) as (worker, _, cpu_s):
        peak_mib = peak_memory_mib(worker.process.pid)
        return {"events_per_cpu_s": job.totals.events / cpu_s, "peak_memory_mib": peak_mib}


@contextmanager
def _finished(job: Job, table: dict[str, Any]) -> Iterator[tuple[Running, list[Report], float]]:
    """A worker that has reached the right totals, its reports, and its CPU time since restoring."""
    pin_broker(job.broker.pid)
    with (
        tempfile.TemporaryDirectory(prefix="lagwise-bench-") as scratch,
        running(table, Path(scratch)) as worker,
    ):
        while "restored" not in worker.log.read_text() and worker.process.poll() is None:
            time.sleep(0.01)
        started_s = worker.cpu_s()
        reports = worker.reports_until(lambda r: events_read(r) >= job.totals.events, job.timeout_s)
        if (found := Totals.of_report(reports[-1])) != job.totals:
            raise LagwiseError(f"wrong totals: {found} in place of {job.totals}")
        yield worker, reports, worker.cpu_s() - started_s
