"""`lagwise evaluate` on users' files, and what it refuses to guess."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest

START_MS = 1_700_000_000_000
RATES = {"a": 0.1, "b": 0.3, "c": 0.8}


def write(name, events):
    Path(name).write_text("".join(json.dumps(event) + "\n" for event in events))
    return name


def shown(count=900, offered=(("a", "b", "c"),), **fields):
    rng = np.random.default_rng(0)
    for place in range(count):
        menu = offered[place % len(offered)]
        arm = menu[rng.integers(len(menu))]
        event = {"id": f"i{place}", "ts": START_MS + 1000 * place, "arm": arm, "eligible": menu}
        event |= {"propensity": 1 / len(menu), "reward": int(rng.random() < RATES[arm])} | fields
        yield {name: value for name, value in event.items() if value is not None}


def values(report):
    return {name: estimate["value"] for name, estimate in report["estimates"].items()}


def test_policies_stand_side_by_side(evaluate):
    arguments = write("log.jsonl", shown()), "--policy", "random", "--policy", "ucb:alpha=0.3"
    report = evaluate(*arguments)
    random, ucb = report["policies"]
    assert report["estimates"] == random["estimates"]
    assert values(random)["ips"] == pytest.approx(report["logged_value"])
    assert report["effective_sample_size"] == pytest.approx(900)
    assert all(estimate["low"] > 0.6 for estimate in ucb["estimates"].values())
    assert f"{values(ucb)['snips']:.4g}" in evaluate(*arguments, text=True)


def test_conversions_are_joined_and_open_windows_are_left_out(evaluate):
    paid = [{"impression_id": e["id"], "ts": e["ts"] + 500} for e in shown() if e["reward"]]
    files = write("shown.jsonl", shown(reward=None)), write("paid.jsonl", paid)
    report = evaluate(
        *files, "--policy", "random", "--window", "9500ms", "--as-of", START_MS + 899_000
    )
    assert (report["impressions"], report["left_out"]["open"]) == (890, 10)
    assert report["logged_value"] == pytest.approx(np.mean([e["reward"] for e in shown(890)]))


def test_a_policy_chooses_among_the_logged_eligible_arms(evaluate):
    log = write("log.jsonl", shown(2000, offered=[["a", "b"], ["a", "b", "c"]]))
    report = evaluate(log, "--policy", "omniscient:explore=0")
    assert values(report) == pytest.approx(dict.fromkeys(values(report), 0.55), abs=0.05)
    assert "too high" in report["warnings"][0]


def test_a_missing_propensity_is_never_assumed(evaluate):
    events = list(shown(offered=[["a", "b"], ["a", "b", "c"]]))
    expected = values(evaluate(write("known.jsonl", events), "--policy", "ucb"))
    del events[5]["propensity"]
    report = evaluate(write("log.jsonl", events), "--policy", "ucb")
    assert set(values(report).values()) == {None}
    assert report["estimates"]["ips"]["reason"].startswith(
        "1 of 900 impressions have no propensity"
    )
    assert report["logged_value"] > 0
    assert "--uniform" in evaluate("log.jsonl", "--policy", "ucb", text=True)
    assert values(evaluate("log.jsonl", "--policy", "ucb", "--uniform")) == expected


def test_a_deterministic_log_supports_no_other_policy(evaluate):
    report = evaluate(write("log.jsonl", shown(propensity=1)), "--policy", "random")
    assert set(values(report).values()) == {None}
    assert report["estimates"]["replay"]["reason"].startswith("67% of the policy's choices")


def test_a_configured_arm_that_was_never_served_is_unsupported(evaluate):
    Path("lagwise.toml").write_text(
        '[experiments.home]\narms = ["a", "b", "c", "d"]\nwindow = "1s"'
    )
    report = evaluate(write("log.jsonl", shown(eligible=None)), "--policy", "random")
    assert report["estimates"]["dr"]["reason"].startswith("25% of the policy's choices")


def test_wrong_propensities_are_noticed(evaluate):
    report = evaluate(write("log.jsonl", shown(propensity=0.1)), "--policy", "random")
    assert "weights average 3.33" in report["warnings"][0]


def test_the_config_picks_the_experiment_and_the_deployment_bucket_is_left_out(evaluate):
    Path("lagwise.toml").write_text('[experiments]\nhome = {window = "1s"}\nmail = {}')
    events = [*shown(experiment="home")]
    events += [e | {"id": f"d{e['id']}", "bucket": "deployment"} for e in events[:50]]
    assert "--experiment" in evaluate(write("log.jsonl", events), "--policy", "ucb", code=2)
    report = evaluate("log.jsonl", "--policy", "ucb", "--experiment", "home")
    assert (report["impressions"], report["left_out"]["deployment"]) == (900, 50)


@pytest.mark.parametrize(
    ("fields", "policy", "remedy"),
    [
        ({}, "cascade-ucb", "lagwise simulate"),
        ({}, "ucb-list", "lagwise simulate"),
        ({}, "cbarbar", "lagwise simulate"),
        ({}, "linucv", "did you mean 'linucb'"),
        ({}, "linucb:alfa=1", "did you mean 'alpha'"),
        ({"reward": None}, "random", "--map reward=COLUMN"),
        ({"eligible": "yes"}, "random", "--map eligible="),
        ({"propensity": 7}, "random", "line 1: `propensity`"),
    ],
)
def test_refusals_name_the_remedy(evaluate, fields, policy, remedy):
    assert remedy in evaluate(write("log.jsonl", shown(9, **fields)), "--policy", policy, code=2)


def decision(action, cost, **more):
    context = {"user": {"age": 3, "id": "u"}, "_multi": [{"_tag": "tea"}, {"i": {"id": "milk"}}]}
    label = {"_label_cost": cost, "_label_probability": 0.5, "_label_Action": action}
    return label | {"a": [action, 3 - action], "p": [0.5, 0.5], "c": context} | more


def test_dsjson_counts_dropped_lines_and_passes_over_repeats_and_damage(evaluate):
    lines = [
        decision(1, -2, EventId="x", pdrop=0.75),
        decision(1, -9, EventId="x"),
        decision(2, -7, _skipLearn=True),
        decision(2, 1),
        decision(3, 0),
    ]
    Path("log.json.gz").write_bytes(gzip.compress(Path(write("log", lines)).read_bytes() + b"{"))
    report = evaluate("log.json.gz", "--policy", "omniscient:rates={tea=1},explore=0")
    assert (report["impressions"], report["features"]) == (2, ["user.age", "user.id"])
    assert report["logged_value"] == pytest.approx((4 * 2 - 1) / 5)
    assert values(report)["ips"] == pytest.approx(4 * 2 * 2 / 5)
    assert [reject["line"] for reject in report["rejects"]] == [5, 6]


def test_hundreds_of_arms_most_of_them_not_yet_shown(evaluate):
    arms = tuple(f"a{number}" for number in range(300))
    rows = [
        {"ts": START_MS + 1000 * n, "arm": arm, "propensity": 1 / 300, "reward": 1}
        for n, arm in enumerate(arms)
    ]
    report = evaluate(write("log.jsonl", rows), "--policy", "thompson", "--refresh", 100)
    assert values(report)["snips"] == pytest.approx(1)
