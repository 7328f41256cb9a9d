"""The commands that read files, on small and large ones."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import duckdb
import tomli_w

from benchmarks.speed import Rows
from lagwise.broker import LocalBroker

SUFFIXES = ("csv", "parquet", "jsonl")
START_MS = 1_700_000_000_000
CONVERTING = 10  # one impression in this many


class Shape(NamedTuple):
    impressions: int = 10**6
    arms: int = 20
    features: int = 0  # each in a column of its own
    key: str = "impression"

    def settings(self) -> dict[str, Any]:
        home = {
            "arms": [f"a{number}" for number in range(self.arms)],
            "features": [f"x{number}" for number in range(self.features)],
            "policy": self.policy,
            "window": "20m",
        }
        return {"join": {"key": self.key}, "experiments": {"home": home}}

    @property
    def policy(self) -> str:
        return "linucb" if self.features else "thompson"


SHAPES = [Shape(1000), Shape(), Shape(features=32), Shape(arms=1000), Shape(key="user")]


def write_files(folder: Path, shape: Shape, suffix: str) -> list[Path]:
    """Shuffled: ids of 32 characters, an impression every 10 ms, five for each user, and
    exponential delays with a mean of five minutes."""
    paths = [folder / f"{kind}.{suffix}" for kind in ("impressions", "conversions")]
    count = shape.impressions
    shuffled = f"(SELECT range * 1000003 % {count} AS n FROM range({count}))"
    user = [f"'u' || hash(n, 2) % {count // 5} AS user"] * (shape.key == "user")
    shown = [
        f"md5(n::TEXT) AS id, {START_MS} + 10 * n AS ts, 'a' || hash(n) % {shape.arms} AS arm",
        f"{1 / shape.arms} AS propensity",
        *(f"hash(n, {x}, 3) % 1000 / 1000 AS x{x}" for x in range(shape.features)),
        *user,
    ]
    [target] = user or ["md5(n::TEXT) AS impression_id"]
    delay = "(-300000 * ln((hash(n, 1) % 1000000 + 1) / 1e6))::BIGINT"
    converted = f"{target}, {START_MS} + 10 * n + {delay} AS ts"
    queries = (
        f"SELECT {', '.join(shown)} FROM {shuffled}",
        f"SELECT {converted} FROM {shuffled} WHERE n % {CONVERTING} = 0",
    )
    with duckdb.connect(config={"memory_limit": "300MB"}) as connection:
        connection.execute("SET enable_progress_bar = false")
        for path, query in zip(paths, queries, strict=True):
            connection.execute(f"COPY ({query}) TO '{path}'")
    return paths


def time_command(shape: Shape, paths: list[Path], *words: str) -> dict[str, Any]:
    """The whole command, from the start of its process. Linux only."""
    command = [sys.executable, "-m", "lagwise", *words, *paths, "--json"]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=paths[0].parent) as process:
        report = json.load(process.stdout)
        _, _, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    if words[0] == "join" and report["impressions"]["accepted"] != shape.impressions:
        raise RuntimeError(f"the join lost events: {report['impressions']}")
    events = shape.impressions + shape.impressions // CONVERTING
    return {
        "events": events,
        "seconds": round(seconds, 2),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 2),
        "events_per_s": round(events / seconds),
        "peak_memory_mib": usage.ru_maxrss >> 10,
    }


def joins() -> Rows:
    for impressions, suffix in ((1000, "csv"), *((10**7, each) for each in SUFFIXES)):
        with TemporaryDirectory() as folder:
            paths = write_files(Path(folder), shape := Shape(impressions), suffix)
            given = time_command(shape, paths, "join", "--window", "20m")
            yield {"format": suffix, "window": "given", **given}
            if suffix == "csv":
                yield {"format": suffix, "window": "advised", **time_command(shape, paths, "join")}


def others() -> Rows:
    """`replay`, `evaluate` and `join`, on CSV files of several shapes."""
    with TemporaryDirectory() as scratch, LocalBroker(Path(scratch, "kafka")) as broker:
        folder = Path(scratch)
        for number, shape in enumerate(SHAPES):
            paths = write_files(folder, shape, "csv")
            table = {"name": f"n{number}", "kafka": {"brokers": broker.address}}
            (folder / "lagwise.toml").write_text(tomli_w.dumps(table | shape.settings()))
            for words in (["replay"], ["evaluate", "--policy", shape.policy], ["join"]):
                yield {"command": words[0], **shape._asdict(), **time_command(shape, paths, *words)}
