"""Decisions: the client beside Vowpal Wabbit, batches, and `lagwise serve` under load."""

import asyncio
import json
import re
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import tomli_w
from aiokafka import TopicPartition

from benchmarks.cores import pin_broker, pinned
from benchmarks.speed import Rows
from lagwise import Client
from lagwise.broker import LocalBroker
from lagwise.config.loading import config_from, load_config
from lagwise.config.schema import Config
from lagwise.kafka.connection import open_consumer, open_producer
from lagwise.kafka.provisioning import provision
from lagwise.local import LocalPipeline
from lagwise.wire import codec, parts
from lagwise.wire.topics import Topics, notice_key, snapshot_subject

ARMS = [f"a{number}" for number in range(20)]
FEATURES = [f"f{number}" for number in range(8)]
EXPERIMENTS = {
    "plain": {"arms": ARMS, "policy": "thompson"},
    "contextual": {"arms": ARMS, "policy": "linucb", "features": FEATURES},
}
HISTORY = 2000
ROUNDS = 10
CONNECTIONS = 32


def history() -> tuple[list[list[float]], list[int], list[bool]]:
    """Contexts, the arms shown and whether they converted. Every contender trains on these."""
    rng = np.random.default_rng(0)
    contexts, shown = rng.random((HISTORY, len(FEATURES))), rng.integers(len(ARMS), size=HISTORY)
    return contexts.tolist(), shown.tolist(), (rng.random(HISTORY) < 0.1).tolist()


def trained(config: Config) -> LocalPipeline:
    contexts, shown, converted = history()
    pipeline = LocalPipeline(config)
    for name in config.experiments:
        ids = [f"{name}-{number}" for number in range(HISTORY)]
        columns = {"id": ids, "ts": [0] * HISTORY, "experiment": [name] * HISTORY}
        pipeline.feed(
            "impressions", columns | {"arm": [ARMS[a] for a in shown], "context": contexts}
        )
        won = [id for id, converts in zip(ids, converted, strict=True) if converts]
        pipeline.feed("conversions", {"impression_id": won, "ts": [1000] * len(won)})
    pipeline.advance(10**8)
    return pipeline


def deploy(brokers: str, directory: Path) -> Path:
    """A config file whose board holds trained snapshots."""
    path = directory / "lagwise.toml"
    table = {"name": "serving", "kafka": {"brokers": brokers}, "experiments": EXPERIMENTS}
    path.write_text(tomli_w.dumps(table))
    asyncio.run(_post_snapshots(load_config(path)))
    return path


async def _post_snapshots(config: Config) -> None:
    await provision(config)
    async with open_producer(config.kafka) as producer:
        for name, snapshot in trained(config).publish().items():
            key = notice_key(snapshot_subject(name), snapshot.version)
            for record in parts.split(codec.encode(snapshot)):
                await producer.send_and_wait(Topics.of(config.name).policies, record, key)


def peers() -> dict[str, Callable[[Any], object]]:
    """They return a distribution, and neither draw from it nor log. Their input is text."""
    from vowpalwabbit import Workspace

    def spell(context: list[float]) -> str:
        return " ".join(f"f{place}:{value:.4f}" for place, value in enumerate(context))

    simple, featureless = (Workspace(f"--cb_explore {len(ARMS)} --quiet") for _ in range(2))
    adf = Workspace("--cb_explore_adf -q UA --quiet")
    actions = [f"|A {arm}" for arm in ARMS]
    for context, arm, converted in zip(*history(), strict=True):
        label = f"{-converted}:{1 / len(ARMS)}"
        simple.learn(f"{arm + 1}:{label} | {spell(context)}")
        featureless.learn(f"{arm + 1}:{label} |")
        labelled = [f"0:{label} {a}" if place == arm else a for place, a in enumerate(actions)]
        adf.learn([f"shared |U {spell(context)}", *labelled])
    return {
        "vw cb_explore_adf": lambda x: adf.predict([f"shared |U {spell(x)}", *actions]),
        "vw cb_explore": lambda x: simple.predict(f"| {spell(x)}"),
        "vw cb_explore, no features": lambda x: featureless.predict("|"),
    }


def single_decisions(config_path: Path) -> dict[str, dict[str, float]]:
    """Microseconds a call. The client logs to Kafka, and `cpu_us` includes its sending thread."""
    with Client.from_config(config_path) as client:
        if not client.wait_until_ready():
            raise RuntimeError("the client got no snapshots")
        contenders = peers() | {
            "lagwise linucb": lambda x: client.choose("contextual", x),
            "lagwise thompson": lambda x: client.choose("plain"),
        }
        spent_ns: dict[str, list[int]] = {name: [] for name in contenders}
        cpu_s, contexts = dict.fromkeys(contenders, 0.0), history()[0]
        # In turns, so that a noisy moment costs every contender alike.
        for _ in range(ROUNDS):
            for name, decide in contenders.items():
                before_s = time.process_time()
                for context in contexts:
                    start_ns = time.perf_counter_ns()
                    decide(context)
                    spent_ns[name].append(time.perf_counter_ns() - start_ns)
                client.flush()
                cpu_s[name] += time.process_time() - before_s
    return {
        name: {
            "p50_us": round(float(np.percentile(spent, 50)) / 1000, 1),
            "p99_us": round(float(np.percentile(spent, 99)) / 1000, 1),
            "cpu_us": round(cpu_s[name] / len(spent) * 1e6, 1),
        }
        for name, spent in spent_ns.items()
    }


def batch_decisions(size: int = 10_000) -> dict[str, int]:
    """Decisions a CPU second, logging aside."""
    config = config_from({"experiments": EXPERIMENTS})
    client = Client(config, offline=True)
    for snapshot in trained(config).publish().values():
        client.install(snapshot)
    rates, contexts = {}, np.random.default_rng(0).random((size, len(FEATURES)))
    for name, given in [("plain", None), ("contextual", contexts)]:
        start_s = time.process_time()
        for _ in range(ROUNDS):
            client.choose_batch(name, size, contexts=given, log=False)
        rates[f"{name}_per_s"] = round(ROUNDS * size / (time.process_time() - start_s))
    return rates


def serve_load(
    config_path: Path, experiment: str, rate: int = 5000, seconds: int = 10
) -> dict[str, float]:
    """Single decisions at a fixed rate against one `serve` process, on a core of its own."""
    config = load_config(config_path)
    before = asyncio.run(_count_impressions(config))
    command = [sys.executable, "-m", "lagwise", "serve", "--port=0", f"--config={config_path}"]
    with subprocess.Popen(pinned(command), stderr=subprocess.PIPE, text=True) as node:
        try:
            port = next(int(m[1]) for line in node.stderr if (m := re.search(r":(\d+), as", line)))
            start_s = sum(psutil.Process(node.pid).cpu_times()[:2])
            waits_s = asyncio.run(_load(port, experiment, rate, rate * seconds))
            cpu_s = sum(psutil.Process(node.pid).cpu_times()[:2]) - start_s
        finally:
            node.terminate()
    return {
        "rate": rate,
        "answered": len(waits_s),
        "logged": asyncio.run(_count_impressions(config)) - before,
        "p50_ms": round(float(np.percentile(waits_s, 50)) * 1000, 2),
        "p99_ms": round(float(np.percentile(waits_s, 99)) * 1000, 2),
        "cpu_us": round(cpu_s / len(waits_s) * 1e6, 1),
    }


async def _load(port: int, experiment: str, rate: int, count: int) -> list[float]:
    """Each wait runs from when the request was due, so a stall counts against all it delays."""
    contexts = history()[0] if "features" in EXPERIMENTS[experiment] else [None]
    head = f"POST /v1/experiments/{experiment}/choose HTTP/1.1\r\nHost: localhost\r\n"
    bodies = [json.dumps({"context": context}) for context in contexts]
    requests = [f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode() for body in bodies]
    numbers, waits_s = deque(range(count)), []
    connections = [await asyncio.open_connection("127.0.0.1", port) for _ in range(CONNECTIONS)]
    start_s = time.perf_counter()

    async def call(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while numbers:
            number = numbers.popleft()
            await asyncio.sleep((due_s := start_s + number / rate) - time.perf_counter())
            writer.write(requests[number % len(requests)])
            headers = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"Length: (\d+)", headers)[1]))
            if not headers.startswith(b"HTTP/1.1 200"):
                raise RuntimeError(f"the node refused a request: {body!r}")
            waits_s.append(time.perf_counter() - due_s)
        writer.close()

    await asyncio.gather(*(call(*connection) for connection in connections))
    return waits_s


async def _count_impressions(config: Config) -> int:
    topic = config.topics("impressions")[0]
    async with open_consumer(config.kafka) as consumer:
        partitions = [TopicPartition(topic, number) for number in range(config.kafka.shards)]
        return sum((await consumer.end_offsets(partitions)).values())


def rows() -> Rows:
    with tempfile.TemporaryDirectory() as scratch, LocalBroker(Path(scratch, "kafka")) as broker:
        pin_broker(broker.pid)
        path = deploy(broker.address, Path(scratch))
        for name, figures in single_decisions(path).items():
            yield {"decision": name, **figures}
        yield batch_decisions()
        for experiment in EXPERIMENTS:
            yield {"serve": experiment, **serve_load(path, experiment)}
