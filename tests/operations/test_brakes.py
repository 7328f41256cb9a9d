"""Freeze, rollback and rebuild, on shards and a publisher with no broker."""

import random

import numpy as np
import pytest

from lagwise.config.loading import config_from
from lagwise.plan import BEGINNING_MS
from lagwise.policies import POLICIES
from lagwise.wire import codec
from lagwise.wire.updates import Freeze, Rebuild, Resume, Rollback, Tick
from tests.join.sharded import Sharded
from tests.policies.visits import ARMS, CASES, START_MS, Site, config_of

HOUR_MS = 3_600_000
HORIZON_MS = 4000


def order(pipeline, command, *arguments, **more):
    pipeline.send(command("home", *arguments, **more, stamp_ms=0, author="ann"))
    return pipeline.publisher.state.history[-1]


def sums(pipeline, books=False):
    pipeline.report()
    found = pipeline.publisher.evidence("home").sums
    return {name: found[name].copy() for name in found if name.startswith("books.") == books}


def assert_same(found, expected):
    """An axis that has grown for rows that were taken out again holds zeros."""
    assert found.keys() == expected.keys()
    for name, total in found.items():
        widths = [(0, a - b) for a, b in zip(total.shape, expected[name].shape, strict=True)]
        np.testing.assert_allclose(
            total, np.pad(expected[name], widths), rtol=1e-9, atol=1e-6, err_msg=name
        )


@pytest.mark.parametrize("case", [case for case in CASES if " " not in case or "summed" in case])
def test_a_rebuild_is_as_if_the_range_had_never_been_and_can_be_undone(case):
    site = Site(case)
    site.run(rounds=6, visitors=20)
    first_ms, last_ms = START_MS + 1500, START_MS + 3200
    whole, without = Sharded(config_of(case), 2), Sharded(config_of(case), 2)
    for played in site.rounds:
        played.play(whole)
        kept = [each for each in played.impressions if not first_ms <= each["ts"] <= last_ms]
        played._replace(impressions=kept).play(without)
    before, books = sums(whole), sums(whole, books=True)

    order(whole, Rebuild, (first_ms, last_ms))
    assert whole.publisher.report()["experiments"]["home"]["rebuilding"]
    whole.restart(0)
    assert_same(sums(whole), sums(without))
    assert_same(sums(whole, books=True), books)
    order(whole, Rebuild, None)
    assert_same(sums(whole), before)


@pytest.mark.parametrize("case", POLICIES)
def test_any_policy_serves_through_a_rollback_past_a_new_arm_and_a_fresh_start(case):
    site = Site(case)
    site.run(rounds=4, visitors=10)
    site.pipeline.configure(config_of(case, arms=["new", *ARMS[1:], "a"]))
    site.run(rounds=1, visitors=10)
    assert not order(site.pipeline, Rollback, before_ms=site.now_ms).refused
    site.run(rounds=1, visitors=10)
    assert list(site.snapshot.experiment.arms) == ARMS
    assert not order(site.pipeline, Rebuild, (BEGINNING_MS, site.now_ms)).refused
    order(site.pipeline, Resume)
    site.run(rounds=2, visitors=10)
    assert "new" in site.snapshot.experiment.arms
    arrays = [each for each in site.snapshot.parameters.values() if isinstance(each, np.ndarray)]
    assert not any(np.isnan(each).any() for each in arrays if each.dtype.kind == "f")


def shop(grace="1h"):
    experiment = {
        "arms": ["a", "b"],
        "reward": "sum",
        "window": "2s",
        "horizon": "4s",
        "buckets": {"learning": 0.9, "random": 0.1},
    }
    table = {"join": {"grace": grace, "skew": "100ms"}, "experiments": {"home": experiment}}
    return Sharded(config_from(table), 2)


def trade(pipeline, seconds, value=lambda ts, usual: usual, wanted=lambda ts: True):
    """Fifty impressions a second. `value` may change what a conversion says."""
    for second in seconds:
        rng, impressions, conversions = random.Random(second), [], []
        for number in range(50):
            ts, name = START_MS + 1000 * second + 20 * number, f"{second}.{number}"
            paid_ms, usual = ts + rng.randint(-100, HORIZON_MS), rng.uniform(1, 30)
            if wanted(ts):
                impressions.append({"id": name, "ts": ts, "arm": "ab"[number % 2]})
                event = {"impression_id": name, "ts": paid_ms, "value": value(paid_ms, usual)}
                conversions += [event] * (number % 3 == 0)
        if impressions:
            pipeline.feed(impressions=impressions, conversions=conversions)
        pipeline.advance(START_MS + 1000 * second)
    return pipeline


BAD_MS = START_MS + 30_000, START_MS + 33_000


def spoilt_by(factor):
    return lambda ts, usual: usual * factor if BAD_MS[0] <= ts <= BAD_MS[1] else usual


def outside_reach(ts):
    return not BAD_MS[0] - HORIZON_MS <= ts <= BAD_MS[1] + 100


@pytest.mark.parametrize("factor", [100, 1e4, 3e10])
@pytest.mark.parametrize("noticed_s", [29, 40], ids=["ahead of the clock", "behind it"])
def test_no_bad_value_stays_whatever_its_size(factor, noticed_s):
    pipeline = trade(shop(), range(noticed_s), spoilt_by(factor))
    assert not order(pipeline, Rebuild, BAD_MS, True).refused
    trade(pipeline, range(noticed_s, 40), spoilt_by(factor))
    found, expected = sums(pipeline), sums(trade(shop(), range(40), wanted=outside_reach))
    for name in ("delays.score", "delays.square", "buckets.reward", "buckets.square"):
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-7, err_msg=name)
    if factor != 1e4:  # which is near the limit
        assert pipeline.report()["experiments"]["home"]["restarted"] == (factor > 1e4)


def test_what_forgotten_impressions_taught_outlives_a_rebuild():
    pipeline = trade(shop(grace="12s"), range(40), spoilt_by(100))
    assert not order(pipeline, Rebuild, BAD_MS, True).refused
    assert_same(sums(pipeline), sums(trade(shop(), range(40), wanted=outside_reach)))


def test_a_forgotten_range_is_refused_and_start_is_the_way_out():
    pipeline = trade(shop(grace="2s"), range(40), spoilt_by(100))
    remembered_ms = pipeline.report()["experiments"]["home"]["remembered_from_ms"]
    assert remembered_ms == START_MS + 33_000
    refusal = order(pipeline, Rebuild, BAD_MS, True)
    assert refusal.refused and "forgotten" in refusal.what and "`start`" in refusal.what
    assert pipeline.report()["experiments"]["home"]["without"] == []

    assert not order(pipeline, Rebuild, (BEGINNING_MS, BAD_MS[1]), True).refused
    later = trade(shop(), range(40), wanted=lambda ts: ts > BAD_MS[1] + 100)
    assert_same(sums(pipeline), sums(later))


def test_overlapping_ranges_take_an_impression_out_once():
    pipeline = trade(shop(), range(20))
    for first_s, last_s in ((3, 8), (6, 12), (3, 8)):
        order(pipeline, Rebuild, (START_MS + 1000 * first_s, START_MS + 1000 * last_s))
    rest = trade(shop(), range(20), wanted=lambda ts: not 3000 <= ts - START_MS <= 12_000)
    assert_same(sums(pipeline), sums(rest))


def test_a_backward_range_is_refused():
    assert order(shop(), Rebuild, (START_MS + 1, START_MS), True).refused


def publish(pipeline, stamp_ms):
    for number, shard in enumerate(pipeline.shards):
        pipeline.send(shard.report(number, pipeline.offset, stamp_ms))
    pipeline.send(Tick(stamp_ms))
    return pipeline.publisher.snapshots()["home"]


def served(snapshot):
    return codec.encode(snapshot.parameters)


def test_brakes_hold_the_policy_while_versions_and_statistics_go_on():
    pipeline, snapshots = shop(), []

    def step():
        second = len(snapshots)
        snapshots.append(publish(trade(pipeline, [second]), START_MS + 10_000 * second))
        return served(snapshots[-1])

    first, second, third = step(), step(), step()
    order(pipeline, Freeze)
    assert step() == third != second
    order(pipeline, Rollback)
    assert step() == second
    order(pipeline, Rollback)
    assert step() == first
    assert "kept versions" in order(pipeline, Rollback).what
    order(pipeline, Rollback, snapshots[2].version)
    assert step() == third
    order(pipeline, Rollback, before_ms=snapshots[1].stamp_ms + 1)
    assert step() == second
    assert pipeline.publisher.report()["impressions"]["accepted"] == 50 * len(snapshots)
    order(pipeline, Resume)
    assert step() not in (first, second, third)
    versions = [snapshot.version for snapshot in snapshots]
    assert versions == sorted(set(versions))


def test_few_snapshots_are_kept_and_one_is_near_any_moment():
    pipeline, now_ms = shop(), START_MS + 100 * HOUR_MS
    for stamp_ms in range(START_MS, now_ms + 1, HOUR_MS // 4):
        publish(pipeline, stamp_ms)
    kept = pipeline.publisher.report()["experiments"]["home"]["kept"]
    ages_ms = [now_ms - each["stamp_ms"] for each in kept]
    assert len(ages_ms) < 30
    for wanted_ms in range(HOUR_MS, 100 * HOUR_MS, HOUR_MS):
        assert min(age_ms for age_ms in ages_ms if age_ms >= wanted_ms) <= 1.5 * wanted_ms
