import csv
import json
import random
import re
from pathlib import Path

import duckdb
import pytest
import tomli_w

from lagwise.config.loading import config_from
from lagwise.files import joining
from lagwise.files.request import Request
from tests import streams
from tests.oracle import comparable, expected_totals

DAY_MS = 86_400_000


def save(events, path):
    fields = sorted(set().union(*events))
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, fields)
        writer.writeheader()
        writer.writerows(events)
    return path


@pytest.mark.parametrize("key", ["impression", "user"])
@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_shuffled_files_agree_with_the_oracle(lagwise, write, key, form):
    table, rng = streams.table(key), random.Random(f"{key} {form}")
    write("lagwise.toml", tomli_w.dumps(table))
    stream = streams.edgy_stream(rng, config_from(table), 400)
    names = [f"{kind}.{form}" for kind in stream._fields]
    for name, events in zip(names, stream, strict=True):
        shuffled = rng.sample(events, len(events))
        save(shuffled, name) if form == "csv" else write(name, shuffled)
    report = lagwise("join", *names[:2], "--payouts", names[2], "--json").json
    assert comparable(report) == expected_totals(config_from(table), *stream)


def test_a_join_that_spills_to_disk_gives_the_same(tmp_path, write, monkeypatch):
    config = config_from(streams.table())
    stream = streams.edgy_stream(random.Random(5), config, 600)
    paths = [str(tmp_path / write(kind, events)) for kind, events in stream._asdict().items()]
    monkeypatch.setattr(joining, "SPILL_EVENTS", 0)
    monkeypatch.setattr(joining, "BATCH_EVENTS", 100)
    monkeypatch.setattr("lagwise.join.shard.CACHE_BYTES", 1)
    with joining.join_files(Request(*paths, config=config)) as joined:
        report, folder = joined.report(), joined.files.folder
        rows = sum(len(each.outcomes.rows) for each in joined.pipeline.shard.labelled())
    assert comparable(report) == expected_totals(config, *stream)
    assert rows == report["impressions"]["accepted"]
    assert not folder.exists()


def test_one_file_of_two_kinds_with_nested_fields_and_features(lagwise, write):
    write(
        "lagwise.toml",
        """
        [experiments.home]
        policy = "linucb"
        features = ["age", "device"]
        categories = { device = ["ios"] }
        [impressions]
        where = { type = "view" }
        time_unit = "s"
        fields = { id = "request.id", arm = "ad.name", context.age = "who.age" }
        [conversions]
        where = { type = ["order", "signup"] }
        fields = { impression_id = "request.id" }
        """,
    )
    view = {
        "type": "view",
        "ts": 1_700_000_000,
        "ad.name": "a",
        "device": "tv",
        "who": {"age": 0.1},
    }
    order = {"type": "order", "ts": "2023-11-14T22:13:22Z", "request": {"id": 7}}
    write("all.jsonl", [view | {"request": {"id": 7}}, order, {"type": "scroll", "ts": "?"}])
    report = lagwise("join", "all.jsonl", "all.jsonl", "--json", "--outcomes", "o.jsonl").json
    assert (report["impressions"]["read"], report["conversions"]["read"]) == (1, 1)
    row = json.loads(Path("o.jsonl").read_text())
    wanted = {
        "id": "7",
        "arm": "a",
        "delay_ms": 2000,
        "context.age": 0.1,
        "context.device": "other",
    }
    assert row.items() >= wanted.items()


def test_converted_at_and_as_of(lagwise, write):
    rows = "2024-01-01,a,2024-01-02\n2024-01-01,a,\n2024-01-01,a,2024-01-04\n"
    rows += "2024-01-09,a,2024-01-11\n2024-01-12,a,NULL\n"
    write("i.csv", "ts,arm,paid\n" + rows)
    options = "--map", "converted_at=paid", "--window", "2d", "--as-of", "2024-01-10"
    report = lagwise("join", "i.csv", *options, "--json").json
    experiment = report["experiments"]["default"]
    assert (report["after_as_of"], experiment["horizon_ms"]) == (2, 8 * DAY_MS)
    wanted = {"impressions": 4, "open": 1, "converted": 1, "late": 1}
    assert experiment["arms"]["a"].items() >= wanted.items()


def test_rewards_are_summed_and_final_and_give_no_advice(lagwise, write):
    write("i.csv", "ts,arm,spend\n" + "5,a,2.5\n5,a,0\n6,a,\n7,a,-1\n" * 100)
    report = lagwise("join", "i.csv", "--map", "reward=spend", "--json").json
    experiment = report["experiments"]["default"]
    assert experiment["arms"]["a"].items() >= {"reward": 150, "open": 0}.items()
    assert "advice" not in experiment


def test_with_no_window_the_advised_one_is_used_and_drawn(lagwise, write):
    rng, arm = random.Random(1), "<script>$x$</script>"
    rows = [f"{ts},{arm},{ts + int(rng.expovariate(1 / 1000))}" for ts in range(0, 200_000, 100)]
    write("i.csv", "ts,arm,converted_at\n" + "\n".join(rows))
    report = lagwise("join", "i.csv", "--json", "--html", "r.html").json
    experiment = report["experiments"]["default"]
    assert experiment["horizon_ms"] == report["files"]["as_of_ms"]
    # The 70% quantile of this delay is 1204 ms.
    assert 1204 <= experiment["window_ms"] == experiment["advice"]["window_ms"] < 1500
    assert 0.7 <= report["conversions"]["joined"] / 2000 < 0.8
    page = Path("r.html").read_text()
    assert "data:image/svg" in page
    assert arm not in page
    assert not re.search(r'(src|href)="(?!data:|#)', page)


@pytest.mark.parametrize("name", ["o.csv", "o.tsv.gz", "o.jsonl", "o [1].parquet"])
def test_outcomes(lagwise, write, name):
    write("i.csv", "id,ts,arm,propensity\n007,1000,=1+1,0.3\n-5,2000,b,\n")
    write("c.csv", "impression_id,ts\n007,1500\n007,3000\n")
    write("p.csv", "impression_id,ts,amount\n-5,2001,0.25\n")
    options = "--payouts", "p.csv", "--window", "1s", "--outcomes", name
    assert lagwise("join", "i.csv", "c.csv", *options).code == 0
    query = (
        "SELECT id::TEXT, arm, propensity, converted::INT, delay_ms, late, open::INT, cost FROM "
    )
    arm = "=1+1" if "sv" not in name else "'=1+1"
    assert duckdb.execute(f"{query}'{name.replace('[1]', '*')}'").fetchall() == [
        ("007", arm, 0.3, 1, 500, 1, 0, 0),
        ("-5", "b", None, 0, None, 0, 1, 0.25),
    ]


def test_open_bandit_data_agrees_with_sql(lagwise, public_data):
    for path in public_data.glob("obd/*/men.csv.gz"):
        fields = "ts=timestamp,arm=item_id,reward=click,propensity=propensity_score"
        report = lagwise("join", path, "--map", fields, "--json").json
        arms = report["experiments"]["default"]["arms"]
        query = "SELECT item_id::TEXT, count(*), sum(click) FROM read_csv(?) GROUP BY 1"
        expected = duckdb.execute(query, [str(path)]).fetchall()
        assert {(arm, t["impressions"], t["reward"]) for arm, t in arms.items()} == set(expected)


def test_advice_comes_when_delays_are_as_long_as_the_data(lagwise, write):
    rng = random.Random(2)
    starts = [rng.randrange(600_000, 10**6) for _ in range(400)]
    rows = [f"{ts},a,{ts + rng.randrange(400_000)}" for ts in starts]
    write("i.csv", "ts,arm,converted_at\n0,a,\n" + "\n".join(rows))
    report = lagwise("join", "i.csv", "--as-of", "1970-01-01T00:16:40Z", "--json").json
    experiment = report["experiments"]["default"]
    assert experiment["window_ms"] == experiment["advice"]["window_ms"]
    assert experiment["window_ms"] < experiment["horizon_ms"] == 10**6
    assert experiment["delays"]["doubt"] is None


@pytest.mark.parametrize("key", ["impression", "user"])
def test_the_window_found_from_converting_impressions_is_that_of_all(lagwise, write, key):
    rng, views, orders = random.Random(3), [], []
    for n in range(3000):
        arm = "slow" if n % 2 else "quick"
        views.append({"id": n, "ts": 100 * n, "arm": arm, "user": n % 1000})
        # The slow arm is still shown at the end, though it no longer converts.
        if n < 1500 and rng.random() < 0.2:
            ts = 100 * n + int(rng.expovariate(1 / (3000 if n % 2 else 300)))
            orders.append(
                {"ts": ts} | ({"user": n % 1000} if key == "user" else {"impression_id": n})
            )
    files = write("i.jsonl", views), write("c.jsonl", orders)
    report = lagwise("join", *files, "--key", key, "--horizon", "30s", "--json").json
    experiment = report["experiments"]["default"]
    assert experiment["window_ms"] == experiment["advice"]["window_ms"]
    assert experiment["window_ms"] == experiment["advice"]["arms"]["slow"]["bound_ms"]


@pytest.mark.parametrize("time", ["2024-07-15 10:00:00 BST", "15 Jul 2024 10:00:00 CST"])
def test_a_zone_abbreviation_is_not_guessed(lagwise, write, time):
    ran = lagwise("join", write("i.csv", f"ts,arm\n2024-07-15 10:00:00 GMT,a\n{time},a\n"))
    assert ran.code == 2
    assert f"line 3: {time!r} has a zone's abbreviation" in ran.err


def test_nan_for_a_time_is_no_conversion(lagwise, write):
    write("i.csv", "ts,arm,converted_at\n2024-07-15,a,NaN\n2024-07-15,a,2024-07-16\n")
    assert lagwise("join", "i.csv", "--json").json["conversions"]["read"] == 1


@pytest.mark.parametrize("name", ["i.csv", "i.parquet"])
def test_ids_rounded_by_a_float_are_invalid(lagwise, name):
    duckdb.sql(f"""COPY (SELECT id::DOUBLE AS id, 1000 AS ts, 'a' AS arm
        FROM (VALUES (7), (1234567890123456789), (1234567890123456790)) AS v(id)) TO '{name}'""")
    report = lagwise("join", name, "--json").json
    assert (report["impressions"]["accepted"], report["impressions"]["invalid"]) == (1, 2)
    assert "lost digits" in report["files"]["rejects"][0]["reason"]


def test_check_takes_the_options_of_join(lagwise, write):
    write("i.csv", "ts,arm\n2024-07-15,a\n2024-07-17,\n")
    assert lagwise("check", "i.csv").code == 1
    assert lagwise("check", "i.csv", "--as-of", "2024-07-16").code == 0


@pytest.mark.parametrize("other", ['["b", "a"]', '["a"]'], ids=["shared features", "their own"])
@pytest.mark.parametrize("bad", ["1e12", ""])
def test_columns_of_features_reach_each_experiment_by_name(lagwise, write, tmp_path, other, bad):
    write("lagwise.toml", f'experiments.x.features = ["b", "a"]\nexperiments.y.features = {other}')
    rows = f"id,ts,experiment,arm,a,b\n1,5,x,m,1,2\n2,5,y,m,3,4\n3,5,x,m,5,{bad}\n"
    report = lagwise("join", write("i.csv", rows), "--outcomes", "o.jsonl", "--json").json
    assert [(each["line"], "'b'" in each["reason"]) for each in report["files"]["rejects"]] == [
        (4, True)
    ]
    first, second = map(json.loads, (tmp_path / "o.jsonl").read_text().splitlines())
    assert (first["context.a"], first["context.b"], second["context.a"]) == (1, 2, 3)
