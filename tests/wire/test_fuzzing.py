"""Whatever bytes come, each record gets one verdict and its neighbours are untouched."""

import json
import sys

import msgpack
import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lagwise.config.loading import config_from
from lagwise.config.schema import KINDS, Source
from lagwise.local import LocalPipeline
from lagwise.runtime.logs import Fetched, Partition
from lagwise.runtime.routing import Router
from lagwise.wire.mapping import FIELDS
from tests.policies.visits import USER, Site, config_of
from tests.streams import START_MS, table

SEEDED = settings(derandomize=True, max_examples=150, deadline=None, database=None)
GOOD = {
    "impressions": {
        "id": "i",
        "ts": START_MS,
        "experiment": "cart",
        "arm": "a",
        "context": [0.5, 1.5],
    },
    "conversions": {"impression_id": "i", "ts": START_MS, "id": "c", "value": 2.5},
    "payouts": {"impression_id": "i", "ts": START_MS, "amount": 2.5},
}
scalars = st.one_of(
    st.none(), st.booleans(), st.integers(-(2**63), 2**64 - 1), st.floats(), st.text(max_size=30),
    st.sampled_from(["x" * 300, "a\0", "2024-02-30", "0001-01-01T00:00+23:59", "retract"]),
)  # fmt: skip
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("uv"), inner),
    max_leaves=4,
)


@st.composite
def damaged(draw, kind, dumps):
    changes = draw(st.dictionaries(st.sampled_from(list(FIELDS[kind])), values, max_size=2))
    record = dumps(GOOD[kind] | changes)
    if draw(st.booleans()):
        return record
    start = draw(st.integers(0, len(record)))
    return record[:start] + draw(st.binary(max_size=5)) + record[start + draw(st.integers(0, 5)) :]


def verdicts(kind, form, records):
    config = config_from(table(**{kind: {"format": form}}))
    pipeline = LocalPipeline(config)
    router = Router(config, pipeline.builder.plan)
    partition = Partition(config.topics(kind)[0], 0)
    router.add([Fetched(partition, np.arange(len(records)), records, 0, 0, 0)], START_MS)
    output = pipeline.shard.apply(1, router.builder.take(0, ["events/0"]))
    pipeline.finish(START_MS + 10**7)
    report = pipeline.report()
    json.dumps(report, allow_nan=False)
    return report[kind], {reject.offset for reject in output.rejects}


DUMPS = {"msgpack": msgpack.packb, "json": lambda event: json.dumps(event).encode()}


@pytest.mark.parametrize("form", DUMPS)
@pytest.mark.parametrize("kind", KINDS)
@SEEDED
@given(data=st.data())
def test_damaged_records(kind, form, data):
    good = DUMPS[form](GOOD[kind])
    records = [good, *data.draw(st.lists(damaged(kind, DUMPS[form]), min_size=1, max_size=6)), good]
    counts, rejected = verdicts(kind, form, records)
    assert counts["read"] == len(records)
    assert not rejected & {0, len(records) - 1}


@pytest.mark.parametrize(
    "context",
    [
        b"\x91" * 60_000 + b"\xc0",
        b"\xdd\xff\xff\xff\xff",
        b"\xdf\x7f\xff\xff\xff",
        b"\x92\xa1\xff\x01",
    ],
    ids=["deep", "a list of four billion", "a map of two billion", "not UTF-8"],
)
@pytest.mark.parametrize("field", ["context", "arm_features"])
def test_hostile_shapes(field, context):
    good = msgpack.packb(GOOD["impressions"])
    record = msgpack.packb(GOOD["impressions"] | {"context": None, field: "?"})
    counts, rejected = verdicts("impressions", "msgpack", [record.replace(b"\xa1?", context), good])
    assert (counts["accepted"], rejected) == (1, {0})


@pytest.mark.parametrize(
    ("case", "field"),
    [
        ("at-least-n", "offer"),
        ("at-least-n", "offer_amount"),
        ("cascade-ucb", "position"),
        ("cbarbar", "slate"),
        ("linucb with arm features", "context"),
        ("linucb with arm features", "arm_features"),
    ],
)
def test_nested_values_in_fields_that_only_some_policies_read(case, field):
    site, config = Site(case), config_of(case)
    site.visit(USER)
    good = site.take_impressions()[0]
    blank = msgpack.packb(good | {field: "??"})
    # Just short of the interpreter's limit, a value can be decoded and yet not be printed.
    depths = [1, *range(sys.getrecursionlimit() - 100, sys.getrecursionlimit())]
    shapes = [b"\x80", *(b"\x91" * depth + b"\xc3" for depth in depths)]
    shapes += [b"\x81\xa3age" + shape for shape in shapes[2:]]
    shapes += [b"\x93\x01\x01" + shape for shape in shapes if field != "context"]
    records = [msgpack.packb(good), *(blank.replace(b"\xa2??", shape) for shape in shapes)]
    router = Router(config, site.pipeline.builder.plan)
    partition = Partition(config.topics("impressions")[0], 0)
    router.add([Fetched(partition, np.arange(len(records)), records, 0, 0, 0)], START_MS)
    batch = router.builder.take(0, ["events/0"])
    assert sorted(bad.origin for bad in batch.invalid) == list(range(1, len(records)))


def test_a_nested_category_is_other_or_invalid():
    config, limit = config_of("linucb"), sys.getrecursionlimit()
    blank = msgspec.json.encode({"id": 1, "ts": 0, "arm": "a", "context": [1, 1, "?"]})
    records = [blank.replace(b'"?"', b"[" * n + b"]" * n) for n in range(limit - 100, limit)]
    config = msgspec.structs.replace(config, impressions=Source(format="json"))
    router = Router(config, LocalPipeline(config).builder.plan)
    partition = Partition(config.topics("impressions")[0], 0)
    router.add([Fetched(partition, np.arange(100), records, 0, 0, 0)], START_MS)
    assert sorted(router.builder.take(0, ["events/0"]).origins()) == list(range(100))
