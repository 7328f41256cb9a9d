"""Users' own record shapes, as the worker reads them."""

import json
import random
from datetime import UTC, datetime, timedelta

import pytest

from lagwise.config.loading import config_from
from lagwise.config.schema import Source
from lagwise.errors import UsageError
from lagwise.wire.columns import Checker
from lagwise.wire.events import EventDecoder
from lagwise.wire.scalars import as_time

FEATURES = {"experiments": {"home": {"features": ["age", "device"]}}}


def decode(events, kind="impressions", **source):
    config = config_from(FEATURES | {kind: {"format": "json"} | source})
    values = [e if isinstance(e, bytes) else json.dumps(e).encode() for e in events]
    return EventDecoder(kind, config.source(kind)).decode(values)


@pytest.mark.parametrize(
    ("path", "event"),
    [
        ("a.b.c", {"a": {"b": {"c": "x"}}}),
        ("a.b.c", {"a.b.c": "x"}),
        (r"a.b\.c", {"a": {"b.c": "x"}}),
        ("items.1.name", {"items": [{}, {"name": "x"}]}),
        ("user.arm", {"user": {"arm": "x"}}),
        ("context.arm", {"context": {"arm": "x"}}),
    ],
)
def test_paths(path, event):
    assert decode([event, {}], fields={"arm": path}).columns["arm"] == ["x", None]


def test_a_wrong_type_deep_in_a_record_spoils_only_that_record():
    events = [{"items": [value]} for value in ("a", [1], {"b": 2}, True)]
    check = Checker(decode(events, fields={"arm": "items.0"}).columns, 4)
    check.labels("arm")
    assert sorted(check.problems) == [1, 2, 3]


def test_features_from_fields_of_their_own():
    events = [{"who": {"age": 3}, "os": 1}, {"who": {"age": 3}, "context": {"device": 2}}, {}]
    columns = decode(events, fields={"context": {"age": "who.age", "device": "os"}}).columns
    assert columns["context"] == [{"age": 3, "device": 1}, {"age": 3, "device": 2}, None]


@pytest.mark.parametrize("count", [2, 20, 70_000])
@pytest.mark.parametrize("last", [[0.1, 2.5], [1, 2.5], [0.1], [10**30, 0.5], None, {"age": 1}])
def test_lists_of_features_are_read_as_sent(count, last):
    records = [b'{"context": [0.5, -1e300]}'] * (count - 1) + [{"context": last}]
    column = decode(records).columns["context"]
    contexts = column if isinstance(column, list) else column.tolist()
    assert contexts == [[0.5, -1e300]] * (count - 1) + [last]


def test_a_name_that_holds_another_field_is_not_read_twice():
    columns = decode([{"id": "i"}], "conversions", fields={"impression_id": "id"}).columns
    assert (columns["impression_id"], columns.get("id")) == (["i"], None)
    assert not decode([{"version": "1.2.0"}], fields={"version": ""}).failures


def test_where_leaves_out_other_events_even_if_they_are_odd():
    events = [{"m": {"t": t}, "id": "i"} for t in ("view", "7", 7, "click", None)]
    events += [{"m": {"t": "click"}, "id": []}, {"m": {"t": "view"}, "id": []}, b"?"]
    decoded = decode(events, where={"m": {"t": ["view", 7]}})
    assert (decoded.places.tolist(), list(decoded.failures)) == ([0, 1, 2], [6, 7])


def test_whole_columns_of_times_agree_with_single_ones():
    rng = random.Random(0)
    micros = [
        1_700_000_000_000_000 + rng.randrange(10**7) * rng.choice([1, 1000]) for _ in range(999)
    ]
    moments = [datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=each) for each in micros]
    zoned = [each.isoformat() for each in moments]
    plain = [each.removesuffix("+00:00") for each in zoned]
    source = Source(time_unit="s")
    for column in (zoned, plain, zoned[:500] + plain[500:], [each / 10**6 for each in micros]):
        times = Checker({"ts": column}, len(column)).times(source, None).tolist()
        assert times == [each // 1000 for each in micros]
        assert times == [as_time(each, source, 2**50, None) for each in column]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"fields": {"timestamp": "at"}}, "no field 'timestamp'"),
        ({"fields": {"context.agee": "a"}}, "did you mean 'context.age'?"),
        ({"fields": {"id": "a..b"}}, "joined by dots"),
        ({"where": {"type": []}}, "needs a value"),
        ({"time_format": "dd/MM/yyyy"}, "strptime codes"),
        ({"format": "avro"}, "give both"),
        ({"format": "json", "decoder": "a:b"}, "not both"),
        ({"format": "avro", "registry": "https://me:secret@registry"}, "no password in it"),
        ({"format": "avro", "registry": "http://registry", "registry_username": "me"}, "https://"),
    ],
)
def test_wrong_sources_are_refused(source, message):
    with pytest.raises(UsageError) as refusal:
        config_from(FEATURES | {"impressions": source})
    assert message in str(refusal.value)
    assert "secret" not in str(refusal.value)
