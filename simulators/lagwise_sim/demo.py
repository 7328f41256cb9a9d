"""A whole deployment on this machine for a minute: Kafka, a worker, and visitors to learn from."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from lagwise.broker import free_ports
from lagwise.cli.report_tables import verdict_table
from lagwise.cli.tables import plain, table
from lagwise.config.loading import config_from
from lagwise.durations import format_duration
from lagwise.kafka.control import read_report
from lagwise.serving.client import Client
from lagwise_sim.live import Worker, local_kafka, wait_until_read
from lagwise_sim.traffic import STEP_S, Crowd

EXPERIMENT = "banner"
SETTINGS = {"arms": ["plain", "photo", "reviews", "cash-back"], "window": "auto", "horizon": "10s"}
VISITORS_PER_S = 400
BAR_WIDTH = 20
RECENT_S = 2


def run_demo(seconds: float) -> dict[str, Any]:
    """Returns the final report. Ctrl-C ends the traffic early."""
    console = Console(stderr=True, highlight=False)
    [port] = free_ports(1)
    with _deployment(console, port) as (client, worker):
        console.print(f"The dashboard is at http://127.0.0.1:{port}/ while this runs.\n")
        with suppress(KeyboardInterrupt):
            _show(console, Crowd(client, VISITORS_PER_S), worker, seconds)
        return wait_until_read(client, worker)


@contextmanager
def _deployment(console: Console, port: int) -> Iterator[tuple[Client, Worker]]:
    with ExitStack() as stack:
        console.print("Starting Kafka and a worker...")
        brokers = stack.enter_context(local_kafka()).kafka.brokers
        settings = {
            "name": "demo",
            "kafka": {"brokers": brokers, "shards": 2},
            "experiments": {EXPERIMENT: SETTINGS},
        }
        directory = Path(stack.enter_context(TemporaryDirectory(prefix="lagwise-")))
        worker = Worker(settings, directory, "--port", str(port))
        stack.callback(worker.stop)
        client = stack.enter_context(Client(config_from(settings), wait_s=0))
        worker.wait_until(lambda: client.status().ready, "publish a snapshot")
        yield client, worker


def _show(console: Console, crowd: Crowd, worker: Worker, seconds: float) -> None:
    recent: deque[Counter[str]] = deque(maxlen=round(RECENT_S / STEP_S))
    started_s, next_view_s = time.monotonic(), 0.0
    with Live(console=console, auto_refresh=False, transient=not console.is_terminal) as live:
        while (elapsed_s := time.monotonic() - started_s) < seconds:
            recent.append(crowd.step())
            if elapsed_s >= next_view_s:
                worker.check()
                report = asyncio.run(read_report(crowd.client.config))
                view = _view(report, crowd, sum(recent, Counter()), elapsed_s)
                if console.is_terminal:
                    live.update(view, refresh=True)
                else:
                    console.print(view)
                next_view_s = elapsed_s + (0.5 if console.is_terminal else 10)


def _view(report: dict[str, Any], crowd: Crowd, recent: Counter[str], elapsed_s: float) -> Group:
    experiment, rows = report["experiments"][EXPERIMENT], []
    for arm, habit in crowd.habits[EXPERIMENT].items():
        share, counts = recent[arm] / max(recent.total(), 1), experiment["arms"][arm]
        bar = Text(f"{'█' * round(share * BAR_WIDTH):<{BAR_WIDTH}} {share:4.0%}", "green")
        truth = f"{habit.rate:.0%} after {format_duration(habit.mean_delay_ms)}"
        rows.append([arm, truth, counts["impressions"], counts["converted"], counts["late"], bar])
    window = format_duration(experiment["window_ms"])
    return Group(
        plain(
            f"{elapsed_s:.0f}s: snapshot {experiment['version']}, self-tuned window {window}",
            "bold",
        ),
        table(["arm", "truly converts", "shown", "converted", "late", "traffic now"], rows),
        "",
        verdict_table(report),
        "",
    )
