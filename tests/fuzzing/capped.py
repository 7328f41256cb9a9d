"""`python -m tests.fuzzing.capped TARGET ROUNDS`: one reader of outside bytes, with little memory.

A target does its set-up, yields, and then reads `rounds` inputs of each sort that it has.
"""

import json
import resource
import sys
from base64 import b64encode
from random import Random
from types import SimpleNamespace
from unittest.mock import patch

import msgpack
import msgspec
import numpy as np
import psutil
from google.protobuf import text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from lagwise.config.loading import config_from
from lagwise.config.schema import KINDS
from lagwise.kafka.fetching import FETCH_BYTES
from lagwise.local import LocalPipeline
from lagwise.runtime.logs import Fetched, Partition
from lagwise.runtime.routing import Router
from lagwise.serving.http.node import MAX_BODY_BYTES
from lagwise.serving.snapshots import Snapshots
from lagwise.wire import codec
from lagwise.wire.events import MAX_EVENT_BYTES
from lagwise.wire.parts import MAX_RECORD_BYTES
from lagwise.wire.topics import snapshot_subject
from tests.fuzzing.hostile import dump_json, json_shapes, msgpack_shapes, mutated, planted
from tests.policies.visits import CASES, Site, config_of
from tests.serving import test_http
from tests.serving.shop import EXPERIMENTS, OTHER_KINDS

CAP_BYTES = 300 * 2**20
SHAPE_BYTES = MAX_EVENT_BYTES - 1000
SHOWN = {"id": "i", "ts": 5, "arm": "a", "experiment": "home"}
EVENTS = {
    "impressions": [
        SHOWN | {"propensity": 0.5, "context": [0.5, "ios"], "eligible": ["a"]},
        SHOWN | {"context": {"age": 0.5, "device": "ios"}, "arm_features": [1.0]},
        SHOWN | {"experiment": "shelf", "slate": ["a"], "epoch": 1},
        SHOWN | {"experiment": "coupon", "offer": "a", "offer_amount": 1},
    ],
    "conversions": [{"impression_id": "i", "ts": 5, "value": 1.5, "kind": "convert"}],
    "payouts": [{"impression_id": "i", "ts": 5, "amount": 1.5}],
}


def some(inputs, rounds, random):
    return random.sample(inputs, min(rounds, len(inputs)))


def event_reader(source):
    """A function that has records routed between two good ones, which must stay good."""
    config = config_from({"experiments": EXPERIMENTS | OTHER_KINDS} | dict.fromkeys(KINDS, source))
    router = Router(config, LocalPipeline(config).builder.plan)

    def read(kind, good, records):
        records, partition = [good, *records, good], Partition(config.topics(kind)[0], 0)
        router.add([Fetched(partition, np.arange(len(records)), records, 0, 0, 0)], 5)
        batch = router.builder.take(0, ["events/0"])
        assert sorted(batch.origins()) == list(range(len(records)))
        assert not {bad.origin for bad in batch.invalid} & {0, len(records) - 1}
        assert max(map(len, batch.encoded())) <= 10**6
        return [bad.reason for bad in batch.invalid]

    return read


def fetch_of(record):
    return [record] * min(FETCH_BYTES // len(record), 200)


def plain_events(source, dump, shapes, rounds, random):
    read = event_reader(source)
    cases = [(kind, event) for kind in KINDS for event in EVENTS[kind]]
    made = [(k, dump(e), make) for k, e in cases for make in planted(e, shapes, dump)]
    yield
    for kind, good, make in some(made, rounds, random):
        read(kind, good, [make(), *(mutated(good, random) for _ in range(20))])
    # One such record does no harm, but a fetch may hold nothing else.
    good = dump(EVENTS["impressions"][0])
    for field in ("context", "slate"):
        blank = dump(SHOWN | {field: "??"})
        for shape in some(shapes, rounds // 20, random):
            read("impressions", good, fetch_of(blank.replace(dump("??"), shape)))


def msgpack_events(rounds, random):
    return plain_events({}, msgpack.packb, msgpack_shapes(SHAPE_BYTES), rounds, random)


def json_events(rounds, random):
    return plain_events({"format": "json"}, dump_json, json_shapes(SHAPE_BYTES), rounds, random)


def own_decoder(rounds, random):
    source = {"decoder": "json:loads"}
    return plain_events(source, dump_json, json_shapes(SHAPE_BYTES), rounds // 4, random)


def registered_events(form, text, good, bombs, rounds, random):
    schema = SimpleNamespace(schema_str=text, schema_type=form.upper(), references=[])
    with patch("lagwise.formats.registry.SchemaRegistryClient") as client:
        client.return_value.get_schema.return_value = schema
        read = event_reader({"format": form, "registry": "http://localhost"})
        header = b"\0\0\0\0\1" + b"\0" * (form == "protobuf")
        yield
        for bomb in bombs:
            read("impressions", header + good, [header + bomb] * 2)
        for _ in range(rounds):
            records = [header + mutated(good, random) for _ in range(10)]
            read("impressions", header + good, [*records, header[:5] + mutated(b"\0", random)])


def avro_events(rounds, random):
    def array(items):
        return {"type": "array", "items": items}

    chain = {"type": "record", "name": "Link", "fields": [{"name": "to", "type": ["null", "Link"]}]}
    types = {"id": "string", "ts": "long", "arm": "string", "experiment": "string"} | {
        "context": array("double"),
        "marks": array({"type": "record", "name": "Mark", "fields": []}),
        "chain": ["null", chain],
        "tags": {"type": "map", "values": array("null")},
        "price": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
    }
    fields = [{"name": name, "type": each} for name, each in types.items()]
    schema = {"type": "record", "name": "Shown", "fields": fields}
    start, most = b"\2i\x0a\2a\x0aplain", b"\xfe" + b"\xff" * 8 + b"\x01"
    rest = [b"\0", b"\0", b"\0", b"\0", b"\2\1"]
    wrong = [
        *((place, most) for place in range(5)),
        (1, b"\xfe\xff\xff\x07\0"),  # eight million records of no bytes
        (2, b"\2" * SHAPE_BYTES + b"\0"),
        (3, b"\2\0" + most),
        (4, b"\xc0\xa9\x07" + b"\x7f" * 60_000),
    ]
    good, *bombs = (
        start + b"".join(parts)
        for parts in (rest, *([*rest[:n], bomb, *rest[n + 1 :]] for n, bomb in wrong))
    )
    return registered_events("avro", json.dumps(schema), good, bombs, rounds, random)


def protobuf_events(rounds, random):
    numbers = " ".join(
        f'field {{ name: "a_long_name_of_a_number_{n}" number: {n} type: TYPE_DOUBLE }}'
        for n in range(2, 300)
    )
    file = text_format.Parse(
        f"""syntax: "proto3" message_type {{ name: "Shown"
            field {{ name: "id" number: 1 type: TYPE_STRING }}
            field {{ name: "ts" number: 2 type: TYPE_INT64 }}
            field {{ name: "arm" number: 3 type: TYPE_STRING }}
            field {{ name: "experiment" number: 4 type: TYPE_STRING }}
            field {{ name: "context" number: 5 label: LABEL_REPEATED type_name: ".Wide" }} }}
        message_type {{ name: "Wide" field {{ name: "to" number: 1 type_name: ".Wide" }}
            {numbers} }}""",
        FileDescriptorProto(),
    )
    good, deep = b"\x0a\1i\x10\5\x1a\1a\x22\5plain", b""
    for _ in range(5000):
        deep = b"\x0a" + bytes([len(deep) & 127 | 128, len(deep) >> 7 & 127]) + deep
    wrong = [b"\x2a\xff\xff\xff\xff\x07", b"\x2a\0" * (SHAPE_BYTES // 2), b"\x2a" + deep[1:]]
    bombs = [good + each for each in (*wrong, b"\x33" * SHAPE_BYTES)]
    text = b64encode(file.SerializeToString()).decode()
    return registered_events("protobuf", text, good, bombs, rounds, random)


def snapshots(rounds, random):
    def array(kind, shape):
        header = msgpack.packb([kind, shape])
        return msgpack.packb(msgpack.ExtType(1, len(header).to_bytes(2) + header + bytes(8)))

    vast = [array("<f8", [2**40]), array([["a", "<f8", [2**27]]], [0]), array("|S0", [2**40])]
    vast += [msgspec.msgpack.encode(codec._pack(np.zeros(s))) for s in ((2**27, 0), (0, 2**27))]
    shapes = [
        *msgpack_shapes(MAX_RECORD_BYTES // 4),
        *vast,
        *map(msgpack.packb, (10**5, 10**9, 1e300)),
    ]
    shapes += [msgpack.packb(list(map(str, range(count)))) for count in (256, 10_000, 50_000)]
    notices = {case: codec.encode(Site(case).snapshot) for case in CASES}
    made = [
        (case, make)
        for case, notice in notices.items()
        for make in planted(msgpack.unpackb(notice[1:]), shapes, msgpack.packb)
    ]

    def read(case, notice):
        reader = Snapshots(config_of(case))
        with patch.object(reader, "pass_over") as passed_over, np.errstate(all="ignore"):
            if not (sound := reader.read(snapshot_subject("home"), notice)):
                assert not isinstance(passed_over.call_args.args[1], MemoryError), notice[:2000]
        return sound

    yield
    assert all(read(*each) for each in notices.items())
    for case, make in some(made, 5 * rounds, random):
        read(case, notices[case][:1] + make())
    for case in random.choices(list(notices), k=rounds):
        read(case, mutated(notices[case], random))


def bodies(rounds, random):
    with test_http.serving() as call:
        requests = test_http.sound_requests(call)
        made = {
            size: [
                (path, make)
                for shapes in [json_shapes(size)]
                for path, body in requests.items()
                for make in planted(body, shapes, dump_json)
            ]
            for size in (20_000, MAX_BODY_BYTES - 1000)
        }
        small, large = made.values()
        paths = random.choices(list(requests), k=rounds)
        changed = [(p, lambda p=p: mutated(dump_json(requests[p]), random)) for p in paths]
        yield
        for path, make in some(small, rounds, random) + some(large, rounds // 10, random) + changed:
            status, answer = call(path, body := make())
            assert status in (200, 400, 404, 413), (path, body[:300], answer)
            assert status == 200 or len(answer["error"]) < 2000, (path, body[:300])
            for kind in KINDS:
                call.client.take_records(kind)


TARGETS = {
    target.__name__: target
    for target in (
        *(msgpack_events, json_events, own_decoder, avro_events, protobuf_events),
        *(snapshots, bodies),
    )
}

if __name__ == "__main__":
    _, name, rounds, *seed = sys.argv
    steps = TARGETS[name](int(rounds), Random(*map(int, seed or [0])))
    next(steps)
    cap_bytes = psutil.Process().memory_info().vms + CAP_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (cap_bytes, cap_bytes))
    next(steps, None)
