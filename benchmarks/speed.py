"""One worker on one core: beside the peers, and on workloads of other shapes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.peers import PEERS, Job, kafka_streams
from benchmarks.worker import lagwise, lagwise_by_cpu
from benchmarks.workload import Workload
from lagwise.broker import LocalBroker

Rows = Iterator[dict[str, Any]]

ROUNDS = 3
# The slow peers get less input, or they would take a quarter of an hour each.
SMALL_PEERS = {"Quix Streams", "Faust, one event at a time"}
BASE = Workload(impressions=2_000_000)
SHAPES = {
    "2 arms, no features": replace(BASE, arms=2, features=0),
    "1,000 arms, 8 features": replace(BASE, arms=1000),
    "20 arms, 64 features": replace(BASE, features=64, impressions=1_000_000),
    "1,000 arms, 64 features": replace(BASE, arms=1000, features=64, impressions=1_000_000),
    "50 experiments": replace(BASE, experiments=50),
    "optional fields, named features": replace(BASE, layout="uneven"),
    "keys in any order": replace(BASE, layout="shuffled"),
    "lz4": replace(BASE, compression="lz4"),
    "1 partition": replace(BASE, partitions=1),
    "64 partitions": replace(BASE, partitions=64),
    "every impression converts": replace(BASE, conversion_rate=1.0),
    "user keys": replace(BASE, users=500_000),
    "user keys, one user has half": replace(BASE, users=500_000, hot_user_share=0.5),
}
# Between them they keep every kind of statistic. Each reads the events that its family logs.
ARM_FEATURES = {arm: [place / 20, place % 2] for place, arm in enumerate(BASE.arm_names)}
POLICIES: dict[Workload, dict[str, dict[str, Any]]] = {
    BASE: {
        "linucb": {},
        "thompson": {},
        "linear-thompson": {},
        "exp3": {},
        "ucb": {},
        "otf-lints": {},
        "linucb-hybrid": {"arm_features": ARM_FEATURES},
    },
    replace(BASE, family="journeys", features=0): {"cascade-thompson": {}},
    replace(BASE, family="journeys"): {"cascade-glm": {}},
    replace(BASE, family="incentives", features=0): {"ucb-list": {}},
    replace(BASE, family="slates", features=0): {"cbarbar": {}, "cucb": {}},
}


@contextmanager
def filled(workload: Workload) -> Iterator[Job]:
    """A broker of its own, so that no earlier run's topics weigh on it."""
    with (
        TemporaryDirectory(prefix="lagwise-bench-") as scratch,
        LocalBroker(Path(scratch)) as broker,
    ):
        yield Job(broker, "bench", workload, workload.fill(broker.address, "bench"))


def headline() -> Rows:
    """In turns, so that both meet the same noise."""
    with filled(Workload()) as job:
        ratios = []
        for _ in range(ROUNDS):
            ours, theirs = lagwise(job), kafka_streams(job)
            ratios.append(ours.events_per_s / theirs.events_per_s)
            yield {"system": "lagwise", **asdict(ours), "of": job.totals.joined}
            yield {"system": "Kafka Streams, tuned", **asdict(theirs), "of": job.totals.joined}
        yield {"median_ratio": median(ratios)}


def mapping() -> Rows:
    """The same events as msgpack and as nested JSON, in turns."""
    with filled(BASE) as native, filled(replace(BASE, format="nested-json")) as mapped:
        shares = []
        for _ in range(ROUNDS):
            rates = [lagwise(job).events_per_s for job in (native, mapped)]
            shares.append(rates[1] / rates[0])
            yield {"msgpack_per_s": rates[0], "nested_json_per_s": rates[1]}
        yield {"median_share": median(shares)}


def peers() -> Rows:
    for workload, small in ((Workload(), False), (Workload(impressions=200_000), True)):
        with filled(workload) as job:
            for name, peer in PEERS.items():
                if (name in SMALL_PEERS) == small and peer is not kafka_streams:
                    yield {"system": name, **asdict(peer(job)), "of": job.totals.joined}


def policies() -> Rows:
    for workload, experiments in POLICIES.items():
        with filled(workload) as job:
            for name, settings in experiments.items():
                yield {"workload": name, **lagwise_by_cpu(job, {"policy": name} | settings)}


def shapes() -> Rows:
    with filled(BASE) as job:
        yield {"workload": "as in the headline", **lagwise_by_cpu(job)}
        yield {"workload": "outcomes on", **lagwise_by_cpu(job, outcomes=True)}
    for name, workload in SHAPES.items():
        with filled(workload) as job:
            yield {"workload": name, **lagwise_by_cpu(job)}
