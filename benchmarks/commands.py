"""How long each command takes to start, and whole runs of the light ones."""

import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.live import live_table, under_traffic
from benchmarks.speed import Rows
from lagwise_sim.scenarios import SCENARIOS

LAGWISE = Path(sys.executable).with_name("lagwise")


def _seconds(*arguments: object, runs: int = 5) -> float:
    spent = []
    for _ in range(runs):
        started = time.perf_counter()
        subprocess.run([LAGWISE, *map(str, arguments)], check=True, capture_output=True)
        spent.append(time.perf_counter() - started)
    return statistics.median(spent)


def commands() -> Rows:
    yield {"command": "--help", "seconds": _seconds("--help")}
    with under_traffic(live_table(), 1000) as (worker, _):
        time.sleep(8)
        config = "--config", worker.log.with_name("lagwise.toml")
        for command in ("status", "window show home", "history", f"trace {5:032x}", "freeze home"):
            yield {"command": command, "seconds": _seconds(*command.split(), *config)}


def scenarios() -> Rows:
    with TemporaryDirectory() as scratch:
        needs = {"labelled": ("--set", f"file={_labelled(Path(scratch))}", "--set", "label=class")}
        for name in SCENARIOS:
            seconds = _seconds("simulate", name, "--seeds", 10, *needs.get(name, ()), runs=1)
            yield {"scenario": name, "seconds_for_10_seeds": seconds}


def _labelled(directory: Path) -> Path:
    """10,000 rows of five features, whose class is the largest of them."""
    features, path = np.random.default_rng(0).random((10_000, 5)), directory / "labelled.csv"
    rows = np.column_stack([features, features.argmax(axis=1)])
    np.savetxt(path, rows, "%g", ",", header="a,b,c,d,e,class", comments="")
    return path
