"""Records read in place give the very batch that msgspec's decoding gives."""

import random

import msgpack
import numpy as np
import pytest

from lagwise.config.loading import config_from
from lagwise.local import LocalPipeline
from lagwise.rows import hashes
from lagwise.runtime.logs import Fetched, Partition
from lagwise.runtime.routing import Router
from lagwise.wire import codec
from lagwise.wire.columns import Checker
from lagwise.wire.layout import Records
from lagwise.wire.mapping import Text
from lagwise.wire.values import Values
from tests.streams import START_MS

NESTED = {"id": "request.id", "context": "request.features", "arm": "placement.banner"}
ODD = [None, True, 0, -1, 200, 2**40, 2**64 - 1, 0.5, float("nan"), "", "é", "a\0", "x" * 300, b"b"]
ODD += [[], [1, 2.5], [0.5] * 3, [0.5] * 20, {}, {"u": 1.0, "v": 2}, {1: 2}, [[0.5], "a"]]


def impression(rng, nested):
    named = {"v": rng.choice([0, 7, -7, 200, -200, 2**29, 2**31]), "u": rng.random(), "other": 1}
    event = {
        "id": rng.choice(["i", "ü", "long-" * 8]) + str(rng.randrange(10**4)),
        "ts": START_MS + rng.randrange(1000),
        "experiment": "cart",
        "user": rng.choice([f"u{rng.randrange(999)}", "v" * 40]),
        "arm": rng.choice(["a", "banner", "b"]),
        "propensity": rng.random(),
        "context": named if nested else [rng.random(), rng.random()],
        "version": rng.choice([3, 300, 2**40]),
        "bucket": "random",
        "url": "/" * rng.choice([3, 40, 300]),
    }
    if nested:
        event["request"] = {"id": event.pop("id"), "features": event.pop("context")}
        event["placement"] = {"banner": event.pop("arm")}
    return event


def conversion(rng, nested):
    names = {"id": rng.randrange(10**6), "impression_id": f"i{rng.randrange(99)}", "user": "u"}
    return names | {"ts": START_MS, "value": rng.choice([2, 2.5]), "kind": "convert", "arm": "a"}


def disturbed(rng, event):
    inner = rng.choice([event, *(value for value in event.values() if isinstance(value, dict))])
    key = rng.choice(list(inner))
    if rng.random() < 0.5:
        del inner[key]
    else:
        inner[key] = rng.choice(ODD)
    return event


def stream(rng, make, nested):
    single = rng.random() < 0.2
    events = [make(rng, nested) for _ in range(rng.randrange(1, 9))]
    alike = rng.random() < 0.3
    for event in events if alike else rng.sample(events, rng.randrange(min(len(events), 3))):
        disturbed(random.Random(len(events)) if alike else rng, event)
    records = [msgpack.packb(event, use_single_float=single) for event in events]
    if rng.random() < 0.3:
        place = rng.randrange(len(records))
        start, record = rng.randrange(len(records[place])), records[place]
        noise = rng.randbytes(rng.randrange(2))
        records[place] = record[:start] + noise + record[start + rng.choice([0, 1, 1, 999]) :]
    return records


@pytest.mark.parametrize("key", ["impression", "user"])
@pytest.mark.parametrize(
    ("kind", "make", "nested"),
    [
        ("impressions", impression, False),
        ("impressions", impression, True),
        ("conversions", conversion, False),
    ],
)
def test_both_ways_give_one_batch(kind, make, nested, key, monkeypatch):
    experiment = {"arms": ["a", "b"], "policy": "linucb", "features": ["u", "v"], "window": "1s"}
    table = {"name": "shop", "join": {"key": key}, "experiments": {"cart": experiment}}
    config = config_from(table | ({kind: {"fields": NESTED}} if nested else {}))
    router = Router(config, LocalPipeline(config).builder.plan)
    partition, in_place = Partition(config.topics(kind)[0], 0), 0

    def routed(records, least_records):
        monkeypatch.setattr("lagwise.wire.events.LEAST_RECORDS", least_records)
        router.add([Fetched(partition, np.arange(len(records)), records, 0, 0, 0)], START_MS)
        batch = router.builder.take(0, ["events/0"])
        rows = [*(block.rows for block in batch.impressions), batch.feedback]
        listed = [str([list(row) for row in each.tolist()]) for each in rows if each is not None]
        return listed, [block.arms for block in batch.impressions], codec.encode(batch.invalid)

    for seed in range(600):
        records = stream(random.Random(seed), make, nested)
        assert routed(records, 1) == routed(records, 10**9), seed
        in_place += router._decoders[kind]._read_in_place(Values.of(records)) is not None
    assert 200 < in_place < 550


@pytest.mark.parametrize("odd", [{"offer_amount": [0.5]}, {"version": -(2**63)}])
def test_a_wrong_number_in_every_record_is_still_invalid(odd):
    options = {"incentive": 1.0, "expected_users": 1000}
    experiment = {"arms": ["a", "b"], "policy": "ucb-list", "options": options, "window": "1s"}
    config = config_from({"name": "shop", "experiments": {"cart": experiment}})
    router, count = Router(config, LocalPipeline(config).builder.plan), 1000
    records = [msgpack.packb({"id": n, "ts": START_MS, "arm": "a"} | odd) for n in range(count)]
    partition = Partition("shop.impressions", 0)
    router.add([Fetched(partition, np.arange(count), records, 0, 0, 0)], START_MS)
    assert len(router.builder.take(0, [str(partition)]).invalid) == count


def test_left_out_fields_and_uneven_values_still_fit():
    events = [{"a": "x", "n": 1}, {"a": "longer", "b": [0.5, 1.5], "n": 70_000}, {"n": -3}]
    records = Records(Values.of(list(map(msgpack.packb, events))))
    columns = records.columns({("a",): Text, ("b",): list | None, ("n",): int, ("z",): int})
    assert columns.pop(("a",)).tolist() == [b"x", b"longer", b""]
    assert columns.pop(("n",)).tolist() == [1, 70_000, -3]
    assert columns == {("b",): [None, [0.5, 1.5], None]}


def test_labels_that_share_a_hash_stay_apart(monkeypatch):
    monkeypatch.setattr("lagwise.wire.columns.hashes", lambda texts: np.zeros(len(texts), "u8"))
    names, codes = Checker({"arm": np.array([b"b", b"a", b"b"])}, 3).labels("arm")
    assert (names, codes.tolist()) == (["b", "a"], [0, 1, 0])


@pytest.mark.parametrize("distinct", [2, 300, 20_000])
def test_labels_come_in_the_order_of_their_first_use(distinct):
    arms = [f"arm{n}" for n in np.random.default_rng(0).integers(distinct, size=30_000)]
    names, codes = Checker({"arm": np.array(arms, "S")}, len(arms)).labels("arm")
    assert names == list(dict.fromkeys(arms))
    assert [names[code] for code in codes] == arms


@pytest.mark.parametrize("spelling", [b"%d", b"%032x", b"order-%d-of-some-long-name"])
def test_hashes_of_similar_ids_scatter(spelling):
    ids = np.array([spelling % number for number in range(2**17)])
    keys = hashes(ids)
    assert len(np.unique(keys)) == len(ids)
    assert (hashes(ids.astype("S100")) == keys).all()
    for shift in range(0, 64, 8):
        counts = np.bincount((keys >> shift & 255).astype(int))
        assert ((counts - 512) ** 2 / 512).sum() < 350  # chi-squared, with 255 degrees of freedom
