"""Rules that the oracle does not cover: forgetting, changes of plan, and extreme batches."""

import random

import numpy as np
import pytest

from lagwise.config.loading import config_from
from lagwise.config.schema import Source
from lagwise.rows import hashes
from lagwise.wire.updates import Rebuild, SetWindow
from tests.join.sharded import Sharded, columns
from tests.oracle import comparable, expected_totals
from tests.streams import edgy_stream, table


def config(**experiment):
    home = {"arms": ["a", "b"], "window": "1s", "horizon": "3s"} | experiment
    return config_from({"join": {"grace": "2s", "skew": "0s"}, "experiments": {"home": home}})


def shown(name, ts, **more):
    return {"id": name, "ts": ts, "arm": "a"} | more


def arm(report):
    return report["experiments"]["home"]["arms"]["a"]


def test_an_impression_is_open_through_the_last_millisecond_of_its_window():
    pipeline = Sharded(config(), 1)
    pipeline.feed(impressions=[shown("i", 0)])
    pipeline.advance(1000)
    assert arm(pipeline.report())["open"] == 1
    pipeline.advance(1001)
    assert arm(pipeline.report())["open"] == 0


def test_stale_starts_one_millisecond_after_horizon_and_grace():
    pipeline = Sharded(config(), 1)
    pipeline.advance(15_000)
    pipeline.feed(impressions=[shown("kept", 10_000), shown("stale", 9_999)])
    counts = pipeline.report()["impressions"]
    assert (counts["accepted"], counts["stale"]) == (1, 1)
    assert [(r.verdict, r.event["id"]) for r in pipeline.rejects] == [("stale", "stale")]


def test_feedback_waits_for_as_long_as_its_impression_could_come():
    pipeline = Sharded(config(), 1)
    pipeline.feed(payouts=[{"impression_id": "i", "ts": 10_000, "amount": 0.1}])
    pipeline.advance(15_000)
    assert pipeline.report()["payouts"]["amount"]["waiting"] == 0.1
    pipeline.advance(15_001)
    assert pipeline.report()["payouts"]["amount"] == {"joined": 0, "waiting": 0, "unmatched": 0.1}


def test_an_id_used_again_after_its_expiry_does_not_take_the_old_feedback():
    pipeline = Sharded(config(), 1)
    pipeline.feed(impressions=[shown("i", 0)], conversions=[{"impression_id": "i", "ts": 3000}])
    pipeline.advance(5001)
    pipeline.feed(impressions=[shown("i", 2500)])
    pipeline.advance(5400)
    report = pipeline.report()
    assert (report["impressions"]["accepted"], report["conversions"]["late"]) == (2, 1)
    assert (report["conversions"]["joined"], arm(report)["converted"]) == (0, 0)


def test_ids_whose_hashes_collide_stay_strangers(monkeypatch):
    monkeypatch.setattr("lagwise.wire.validation.hashes", collide_ids())
    pipeline = Sharded(config(), 1)
    pipeline.feed(impressions=[shown("x1", 0), shown("x2", 0)])
    pipeline.feed(impressions=[shown("x3", 0)], conversions=[{"impression_id": "x4", "ts": 1}])
    report = pipeline.report()
    assert (report["impressions"]["accepted"], report["conversions"]["waiting"]) == (3, 1)


def collide_ids():
    return lambda texts: hashes([b"x" if text.startswith(b"x") else text for text in texts])


def test_a_new_window_applies_from_its_start_only():
    pipeline = Sharded(config(), 2)
    pipeline.send(SetWindow("home", 2000, stamp_ms=500, author="test"))
    pipeline.feed(
        impressions=[shown("before", 499), shown("after", 500)],
        conversions=[{"impression_id": name, "ts": 2000} for name in ("before", "after")],
    )
    assert (arm(pipeline.report())["converted"], arm(pipeline.report())["late"]) == (1, 1)


def test_new_features_start_a_fresh_model_and_keep_the_books():
    pipeline = Sharded(config(policy="linucb", features=["u"]), 2)
    pipeline.feed(impressions=[shown("old", 0, context=[1])])
    pipeline.configure(config(policy="linucb", features=["u", "v"]))
    contexts = {"former": [1], "new": [1, 2], "wrong": [1, 2, 3]}
    pipeline.feed(
        impressions=[shown(name, 10, context=context) for name, context in contexts.items()],
        conversions=[{"impression_id": "old", "ts": 20}],
    )
    pipeline.restart(0)
    pipeline.advance(2000)
    report = pipeline.report()
    assert (arm(report)["impressions"], arm(report)["converted"]) == (3, 1)
    assert report["impressions"]["invalid"] == 1
    assert "fresh model" in report["history"][-1]["what"]
    gram = pipeline.publisher.evidence("home")["linear.gram"][0]
    np.testing.assert_array_equal(gram, np.outer([1, 1, 2], [1, 1, 2])[np.triu_indices(3)])


def test_a_new_policy_learns_from_the_impressions_that_are_remembered():
    pipeline = Sharded(config(policy="random", features=["u"]), 2)
    pipeline.feed(
        impressions=[shown(n, n, context=[2]) for n in range(20)],
        conversions=[{"impression_id": n, "ts": 50} for n in range(5)],
    )
    pipeline.advance(2000)
    pipeline.configure(config(policy="linucb", features=["u"]))
    pipeline.report()
    assert pipeline.publisher.evidence("home")["linear.moment"][0].tolist() == [5, 10]
    pipeline.send(Rebuild("home", (0, 2), stamp_ms=0, author="test"))
    assert arm(pipeline.report())["converted"] == 5
    assert pipeline.publisher.evidence("home")["linear.moment"][0].tolist() == [2, 4]


@pytest.mark.parametrize("key", ["impression", "user"])
@pytest.mark.parametrize("seed", range(4))
def test_slates_match_the_oracle(key, seed):
    settings = table(key)
    slates = {"policy": "cucb", "arms": list("abcd"), "options": {"slate_size": 3}}
    settings["experiments"]["home"] |= slates
    rng, settings = random.Random(seed), config_from(settings)
    stream, pipeline = edgy_stream(rng, settings, 150), Sharded(settings, 2)
    for part in rng.sample(range(3), 3):
        pipeline.feed(conversions=stream.conversions[part::3], payouts=stream.payouts[part::3])
        pipeline.feed(impressions=stream.impressions[part::3])
    assert comparable(pipeline.report()) == expected_totals(settings, *stream)


def test_thousands_of_long_arms_are_each_counted(monkeypatch):
    monkeypatch.setattr("lagwise.storage.rowlog.SEGMENT_ROWS", 4096)
    pipeline = Sharded(config(policy="random"), 1)
    pipeline.feed(impressions=[shown(n, 0, arm=f"{n:0200}") for n in range(6000)])
    arms = pipeline.report()["experiments"]["home"]["arms"]
    assert [arms[f"{n:0200}"]["impressions"] for n in range(6000)] == [1] * 6000


def test_of_one_id_in_two_experiments_the_first_to_arrive_wins():
    pipeline = Sharded(config_from(table()), 1)
    pipeline.feed(impressions=[shown("i", 0, experiment=name) for name in ("cart", "home")])
    report = pipeline.report()
    assert (report["impressions"]["duplicate"], arm(report)["impressions"]) == (1, 0)


def test_removed_experiments_cannot_make_the_plan_outgrow_a_record():
    def named(name):
        return config_from({"experiments": {name: {"arms": [f"{n:0200}" for n in range(1800)]}}})

    pipeline = Sharded(named("first"), 1)
    pipeline.configure(named("second"))
    state = pipeline.publisher.state
    assert (list(state.plan.experiments), state.history[-1].refused) == (["first"], True)


def test_the_first_of_a_repeat_wins_beside_a_long_id():
    pipeline = Sharded(config(), 1)
    chunks = [[shown("j", 0)], [shown("i", 0), shown("x" * 250, 0)], [shown("i", 0, arm="b")]]
    for number, chunk in enumerate(chunks):
        origins = 10 * number + np.arange(len(chunk))
        pipeline.builder.add("impressions", columns(chunk), origins, Source(), None)
    batch = pipeline.builder.take(0, ["events/0"])
    assert [len(block.rows) for block in batch.impressions] == [2, 2]
    pipeline.route(batch)
    assert arm(pipeline.report())["impressions"] == 3
