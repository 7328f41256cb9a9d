"""The operators' commands, on real Kafka."""

import json

import msgpack
import pytest
from confluent_kafka import TopicPartition
from typer.testing import CliRunner

from lagwise.cli import app
from lagwise.durations import format_instant, wall_ms
from lagwise.errors import LagwiseError, UsageError
from tests.deployment import PATIENCE_S

HOME = {"experiments": {"home": {"arms": ["a", "b"], "window": "1h"}}}


def run(deployment, *arguments):
    arguments = [*map(str, arguments), "--config", str(deployment.config_path)]
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def ask(deployment, *arguments):
    return json.loads(run(deployment, *arguments, "--json"))


@pytest.mark.parametrize("key", ["impression", "user"])
def test_trace(deploy, key):
    deployment, now_ms = deploy(HOME | {"join": {"key": key}}), wall_ms()
    deployment.start_worker()
    deployment.wait_for()
    event = {"ts": now_ms, "user": "u"}
    deployment.send(
        "impressions",
        [event | {"id": n, "arm": "\x1b[31ma", "user": f"u{n}"} for n in range(4)]
        + [event | {"id": "bad"}, event | {"id": "worse", "arm": []}, event | {"id": "badly"}],
    )
    orders = [{"impression_id": 3, "user": "u3", "ts": now_ms + 5}, {"impression_id": "early"}]
    deployment.send("conversions", [event | order for order in orders])
    deployment.wait_until_read(7, 2)
    deployment.wait_for(lambda report: len(deployment.rejects()) == 3)

    assert [ask(deployment, "trace", n)["state"] for n in range(3)] == ["open"] * 3
    story = ask(deployment, "trace", 3)
    [order] = story["feedback"]
    assert (order["verdict"], order["topic"]) == ("joined", f"{deployment.name}.conversions")
    assert story["outcomes"][0]["delay_ms"] == 5
    told = run(deployment, "trace", 3)
    assert "convert after 5ms: joined" in told and "\x1b" not in told and r"\x1b[31ma" in told
    for name, state in {"early": "waiting", "nothing": "unknown"}.items():
        assert ask(deployment, "trace", name)["state"] == state
    for name in ("bad", "worse"):
        story = ask(deployment, "trace", name)
        [reject] = story["rejects"]
        assert story["state"] == "rejected" and "arm" in reject["reason"]
    assert deployment.report()["impressions"]["read"] == 7


def test_bad_orders_are_refused_and_good_ones_are_recorded(deploy):
    deployment = deploy(HOME)
    with pytest.raises(LagwiseError, match="start a worker"):
        run(deployment, "freeze", "home")
    deployment.start_worker()
    deployment.wait_for()
    for arguments, message in [
        (["freeze", "hom"], "did you mean 'home'"),
        (["freeze", "home", "--note", "a\nb"], "one line"),
        (["rollback", "home", "--to", 1, "--before", "1h"], "only one of"),
        (["rollback", "home", "--before", "yesterday"], "not a time"),
        (["rollback", "home", "--before", "9" * 30], "not a time"),
        (["rollback", "home", "--before", "2h ago"], "kept versions"),
        (["rebuild", "home"], "either"),
        (["rebuild", "home", "--without", "1h", "2h"], "earlier time first"),
        (["rebuild", "home", "--without", "1h", "9999-01-01"], "over a day from now"),
        (["reread", "elsewhere"], "not an event topic"),
        (["trace", "x" * 300], "256 bytes"),
    ]:
        with pytest.raises(UsageError, match=message):
            run(deployment, *arguments)

    [first, *_] = ask(deployment, "rollback", "home", "--list")
    assert "rolled back" in run(deployment, "rollback", "home", "--to", first["version"])
    rebuilt = ask(deployment, "rebuild", "home", "--without", "1m", "now", "--impressions-only")
    [(first_ms, last_ms)] = rebuilt["without"]
    since = format_instant(rebuilt["remembered_from_ms"])
    assert not rebuilt["restarted"]
    assert not any(since in note for note in rebuilt["notes"])
    assert last_ms - first_ms == pytest.approx(60_000, abs=1000)
    assert ask(deployment, "rebuild", "home", "--undo")["without"] == []
    assert ask(deployment, "resume", "home", "--note", "all clear")["done"]
    lines = run(deployment, "history", "home").splitlines()
    assert lines[-1].endswith("home: resumed (all clear)") and "refused" in lines[1]


def test_lost_records_are_skipped_by_an_order_given_while_no_worker_runs(deploy):
    deployment = deploy(HOME)
    topic, producer = f"{deployment.name}.impressions", deployment.producer()

    def send(partition, names):
        for name in names:
            event = {"id": name, "ts": wall_ms(), "arm": "a"}
            producer.produce(topic, msgpack.packb(event), partition=partition)
        assert producer.flush(PATIENCE_S) == 0

    worker = deployment.start_worker()
    deployment.wait_for()
    send(0, range(5))
    send(1, range(5, 10))
    deployment.wait_for(
        lambda report: (
            [report["pipeline"]["positions"].get(f"{topic}/{n}") for n in (0, 1)] == [5, 5]
        )
    )
    with pytest.raises(UsageError, match="lost no unread record"):
        run(deployment, "reread", topic, "--lost")
    worker.terminate()
    worker.wait()
    with pytest.raises(LagwiseError, match="is a worker running"):
        run(deployment, "trace", 1, "--wait", 1)

    send(0, range(10, 15))
    # Partition 1 loses only records that were read.
    trims = [TopicPartition(topic, 0, 8), TopicPartition(topic, 1, 3)]
    for deletion in deployment.admin.delete_records(trims).values():
        deletion.result()
    assert ask(deployment, "reread", topic, "--lost") == {"done": False}
    deployment.start_worker()
    report = deployment.wait_until_read(12)
    assert report["history"][-1]["what"] == f"reading {topic}/0 from the start"
    assert (report["impressions"]["accepted"], report["impressions"]["duplicate"]) == (12, 0)
