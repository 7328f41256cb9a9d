"""The events that every system is timed on, and the totals that a correct join must reach.

One impression a millisecond of event time, so a 20-minute window holds 1.2 million of them.
Conversions follow after exponential delays. Every window has closed by the time of filling.
"""

import os
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from random import Random
from typing import Any, Literal

import msgspec
import numpy as np
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from benchmarks.families import FAMILIES, Arms, Incentives

CHUNK = 50_000
HORIZON_WINDOWS = 4

# A record's key, its timestamp and its event.
Record = tuple[str, int, dict[str, Any]]

NESTED_FIELDS = {
    "impressions": {
        "id": "request.id",
        "ts": "time",
        "user": "request.visitor",
        "context": "request.features",
        "experiment": "placement.page",
        "arm": "placement.banner",
        "propensity": "placement.probability",
    },
    "conversions": {
        "id": "order.id",
        "ts": "time",
        "user": "request.visitor",
        "impression_id": "request.id",
        "value": "order.total",
    },
}


@dataclass(frozen=True)
class Totals:
    impressions: int
    conversions: int
    joined: int
    late: int
    # Impressions with a joined conversion: fewer than `joined` with user keys or unsubscribes.
    converted: int
    abandoned: int = 0
    payouts: int = 0

    @property
    def events(self) -> int:
        return self.impressions + self.conversions + self.payouts

    @classmethod
    def of_report(cls, report: dict[str, Any]) -> "Totals":
        """As lagwise has them. The last three come from the arms' books."""
        arms = [arm for each in report["experiments"].values() for arm in each["arms"].values()]
        return cls(
            report["impressions"]["accepted"],
            *(report["conversions"][verdict] for verdict in ("read", "joined", "late")),
            *(sum(arm[book] for arm in arms) for book in ("converted", "abandoned")),
            payouts=round(sum(arm["cost"] for arm in arms) / Incentives.AMOUNT),
        )


@dataclass(frozen=True)
class Workload:
    impressions: int = 4_000_000
    arms: int = 20
    features: int = 8
    experiments: int = 1
    partitions: int = 4
    conversion_rate: float = 0.1
    window_ms: int = 1_200_000
    mean_delay_ms: int = 300_000
    format: Literal["msgpack", "nested-json"] = "msgpack"
    # Above 0, conversions name a user in place of an impression.
    users: int = 0
    # The share of all impressions that go to one user.
    hot_user_share: float = 0.0
    seed: int = 0
    family: Literal["arms", "journeys", "incentives", "slates"] = "arms"
    # Uneven impressions have optional fields of any length, and a context by feature name.
    # Shuffled ones have their keys in any order, as Go writes a map.
    layout: Literal["even", "uneven", "shuffled"] = "even"
    compression: str = "none"

    @property
    def logging(self) -> Arms:
        return FAMILIES[self.family](self.arm_names, contextual=self.features > 0)

    @property
    def kinds(self) -> list[str]:
        return ["impressions", "conversions", *["payouts"] * (self.family == "incentives")]

    @property
    def experiment_names(self) -> list[str]:
        return ["home", *(f"page{number}" for number in range(1, self.experiments))]

    @property
    def arm_names(self) -> list[str]:
        return [f"a{number}" for number in range(self.arms)]

    def config(self, brokers: str, name: str) -> dict[str, Any]:
        """The lagwise config that reads this workload, as `config_from` takes it."""
        experiment = {
            "arms": self.arm_names,
            **self.logging.settings(),
            "features": [f"x{number}" for number in range(self.features)],
            "window": f"{self.window_ms}ms",
            "horizon": f"{HORIZON_WINDOWS * self.window_ms}ms",
        }
        table = {
            "name": name,
            "kafka": {"brokers": brokers, "shards": self.partitions},
            "join": {"key": "user" if self.users else "impression"},
            "experiments": {page: dict(experiment) for page in self.experiment_names},
        }
        if self.format == "nested-json":
            for kind, fields in NESTED_FIELDS.items():
                table[kind] = {"format": "json", "fields": dict(fields)}
        return table

    def fill(self, brokers: str, name: str) -> Totals:
        """Creates NAME.impressions, NAME.conversions and so on, and writes the events to them."""
        traffic = Traffic(self)
        streams = {kind: getattr(traffic, kind)() for kind in self.kinds}
        admin = AdminClient({"bootstrap.servers": brokers})
        topics = [NewTopic(f"{name}.{kind}", self.partitions) for kind in streams]
        for creation in admin.create_topics(topics).values():
            creation.result()
        for kind, records in streams.items():
            encode, laid_out = msgspec.msgpack.encode, records
            if self.format == "nested-json":
                encode, laid_out = msgspec.json.encode, _nest(records, NESTED_FIELDS[kind])
            elif self.layout != "even" and kind == "impressions":
                laid_out = _vary(records, self.layout, Random(self.seed))
            _produce(brokers, f"{name}.{kind}", laid_out, encode, self.compression)
        os.sync()  # or writing them to disk would slow whichever system is timed first
        return traffic.totals()


class Traffic:
    """A workload's random draws. Impression number n happens n ms after the start."""

    def __init__(self, workload: Workload) -> None:
        self._workload, self._logging = workload, workload.logging
        self._random = random = np.random.default_rng(workload.seed)
        count = workload.impressions
        self._ids = random.bytes(16 * count)
        causes = np.flatnonzero(random.random(count) < workload.conversion_rate)
        times = causes + 1 + random.exponential(workload.mean_delay_ms, len(causes)).astype(int)
        order = np.argsort(times, kind="stable")
        self._causes, self._times = causes[order], times[order]
        span_ms = int(times.max(initial=count)) + workload.window_ms
        self._start_ms = time.time_ns() // 1_000_000 - span_ms
        if workload.users:
            self._users = random.integers(workload.users, size=count)
            self._users[random.random(count) < workload.hot_user_share] = 0

    def impressions(self) -> Iterator[Record]:
        workload, random = self._workload, self._random
        for first in range(0, workload.impressions, CHUNK):
            size = min(CHUNK, workload.impressions - first)
            for number, experiment, arm, context in zip(
                range(first, first + size),
                random.choice(workload.experiment_names, size).tolist(),
                random.choice(workload.arm_names, size).tolist(),
                random.random((size, workload.features)).tolist(),
                strict=True,
            ):
                key, ts = self._id(number), self._start_ms + number
                event = {
                    "id": key,
                    "ts": ts,
                    "experiment": experiment,
                    "arm": arm,
                    "propensity": 1 / workload.arms,
                }
                if context:
                    event["context"] = context
                if workload.users:
                    key = event["user"] = f"u{self._users[number]}"
                yield key, ts, self._logging.impression(number, event)

    def conversions(self) -> Iterator[Record]:
        by_user = self._workload.users
        link = "user" if by_user else "impression_id"
        pairs = zip(self._causes.tolist(), (self._start_ms + self._times).tolist(), strict=True)
        for number, (cause, ts) in enumerate(pairs):
            key = f"u{self._users[cause]}" if by_user else self._id(cause)
            event = {"id": f"c{number}", link: key, "ts": ts, "value": 1.0}
            yield key, ts, self._logging.conversion(cause, event)

    def payouts(self) -> Iterator[Record]:
        for cause in self._logging.paid(self._workload.impressions):
            key, ts = self._id(cause), self._start_ms + cause + self._workload.window_ms // 2
            event = {"id": f"p{cause}", "impression_id": key, "ts": ts}
            yield key, ts, event | {"amount": Incentives.AMOUNT}

    def totals(self) -> Totals:
        workload = self._workload
        credited = self._last_touches() if workload.users else self._causes
        delays = self._times - credited
        joined = delays <= workload.window_ms
        late = ~joined & (delays <= HORIZON_WINDOWS * workload.window_ms)
        abandons = self._logging.abandons(self._causes)
        return Totals(
            *(workload.impressions, len(delays), int(joined.sum()), int(late.sum())),
            converted=len(np.unique(credited[joined & ~abandons])),
            abandoned=int((abandons & (joined | late)).sum()),
            payouts=len(self._logging.paid(workload.impressions)),
        )

    def _last_touches(self) -> np.ndarray:
        """For each conversion, its user's latest impression at or before it."""
        count = self._workload.impressions
        timelines = np.sort(self._users * count + np.arange(count))
        moments = self._users[self._causes] * count + np.minimum(self._times, count - 1)
        return timelines[np.searchsorted(timelines, moments, side="right") - 1] % count

    def _id(self, number: int) -> str:
        return self._ids[16 * number : 16 * number + 16].hex()


def _nest(records: Iterable[Record], fields: dict[str, str]) -> Iterator[Record]:
    places = {field: path.rpartition(".") for field, path in fields.items()}
    for key, ts, event in records:
        nested: dict[str, Any] = {}
        for field, value in event.items():
            parent, _, child = places[field]
            (nested.setdefault(parent, {}) if parent else nested)[child] = value
        yield key, ts, nested


def _vary(records: Iterable[Record], layout: str, random: Random) -> Iterator[Record]:
    for key, ts, event in records:
        if layout == "shuffled":
            yield key, ts, dict(random.sample(list(event.items()), len(event)))
            continue
        extras = {"user": f"u{random.getrandbits(20)}", "url": "/p" * random.randrange(1, 40)}
        present = {field: value for field, value in extras.items() if random.random() < 0.7}
        named = {f"x{number}": value for number, value in enumerate(event["context"])}
        yield key, ts, event | {"context": named} | present


def _produce(
    brokers: str, topic: str, records: Iterable[Record], encode: Any, compression: str
) -> None:
    failures = []
    producer = Producer(
        {
            "bootstrap.servers": brokers,
            # Java's partitioner and event-time stamps: the other systems cannot join without them.
            "partitioner": "murmur2_random",
            "enable.idempotence": True,
            "linger.ms": 50,
            "compression.type": compression,
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: failures.append(error),
            "log_level": 3,
        }
    )
    for key, ts, event in records:
        value = encode(event)
        while True:
            try:
                producer.produce(topic, value, key, timestamp=ts)
                break
            except BufferError:
                producer.poll(0.02)
    producer.flush()
    if failures:
        raise RuntimeError(f"{len(failures)} records did not reach {topic}: {failures[0]}")
