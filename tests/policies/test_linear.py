"""The regressions against direct solves, and against the LinUCB paper's own recursion."""

import numpy as np
import pytest

from lagwise import Client
from lagwise.config.loading import config_from
from lagwise.config.schema import MAX_MODEL_CELLS
from lagwise.errors import UsageError
from lagwise.features import Features
from lagwise.local import LocalPipeline
from lagwise.policies import policy_for
from lagwise.policies.base import Requests
from lagwise.policies.choosing import Snapshot
from lagwise.policies.ridge import inverse_roots, solve
from lagwise.rows import records
from lagwise.statistics.base import Statistic
from lagwise.statistics.linear import ClosedRegression
from lagwise.statistics.products import add_squares, triangle_size, unpacked
from lagwise.wire import codec, parts
from tests.join.sharded import Sharded

TRAITS = {"a": [1.0, 0.0], "b": [0.25, 0.75], "c": [0.5, 0.25]}
COUNT = 2000


def config(policy, **table):
    table = {"arms": list(TRAITS), "features": ["p", "q"], "window": "1s"} | table
    return config_from({"experiments": {"home": {"policy": policy, **table}}})


@pytest.fixture(scope="module")
def history():
    """Contexts (with their constant), arms and clicks. One arm has since been retired."""
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(COUNT), rng.random((COUNT, 2), np.float32)])
    return x, rng.choice(list(TRAITS), COUNT).tolist(), rng.random(COUNT) < x[:, 1] / 2


def learnt(settings, history, until_ms=10_000, batches=1):
    x, arms, clicked = history
    pipeline = Sharded(settings, 3)
    for places in np.array_split(np.arange(COUNT), batches):
        shown = [
            {"id": i, "ts": 0, "arm": arms[i], "context": x[i, 1:].tolist()}
            for i in places.tolist()
        ]
        pipeline.feed(impressions=shown)
    pipeline.feed(
        conversions=[{"impression_id": i, "ts": 5} for i in clicked.nonzero()[0].tolist()]
    )
    pipeline.advance(until_ms)
    pipeline.report()
    snapshot = pipeline.publisher.snapshots()["home"]
    return policy_for(snapshot.experiment), snapshot.parameters


def shared(x, arm):
    return np.outer([1, *TRAITS[arm]], x).ravel()


def test_merged_hybrid_sums_match_the_papers_recursion(history):
    inverse = np.linalg.inv
    a0, b0 = np.eye(9), np.zeros(9)
    own = {arm: [np.eye(3), np.zeros((3, 9)), np.zeros(3)] for arm in TRAITS}
    for x, arm, reward in zip(*history, strict=True):  # algorithm 2, lines 17 to 23
        (a, cross, b), z = own[arm], shared(x, arm)
        a0 += cross.T @ inverse(a) @ cross
        b0 += cross.T @ inverse(a) @ b
        a += np.outer(x, x)
        cross += np.outer(x, z)
        b += reward * x
        a0 += np.outer(z, z) - cross.T @ inverse(a) @ cross
        b0 += reward * z - cross.T @ inverse(a) @ b
    beta, x = inverse(a0) @ b0, np.array([1, 0.25, 0.5])
    settings = config("linucb-hybrid", arms=["a", "b"], arm_features=TRAITS, options={"alpha": 1})
    policy, parameters = learnt(settings, history)
    requests = Requests(x[None, 1:])
    for place, arm in enumerate("ab"):  # lines 12 to 14
        (a, cross, b), z = own[arm], shared(x, arm)
        mean = z @ beta + x @ inverse(a) @ (b - cross @ beta)
        pulled = cross.T @ inverse(a) @ x
        variance = (
            z @ inverse(a0) @ z
            - 2 * z @ inverse(a0) @ pulled
            + x @ inverse(a) @ x
            + pulled @ inverse(a0) @ pulled
        )
        assert policy.estimates(parameters, requests)[0, place] == pytest.approx(mean, abs=1e-9)
        width = policy.model.widths(parameters, requests)[0, place]
        assert width == pytest.approx(variance**0.5, abs=1e-9)


@pytest.mark.parametrize("batches", [1, 100])
def test_disjoint_bounds_match_a_direct_solve_however_events_are_batched(history, batches):
    policy, parameters = learnt(config("linucb"), history, batches=batches)
    (x, arms, clicked), probe = history, np.array([1, 0.25, 0.5])
    requests = Requests(probe[None, 1:])
    for place, arm in enumerate(TRAITS):
        own = np.array(arms) == arm
        inverse = np.linalg.inv(np.eye(3) + x[own].T @ x[own])
        mean, width = (
            probe @ inverse @ x[own].T @ clicked[own],
            0.3 * (probe @ inverse @ probe) ** 0.5,
        )
        assert policy.estimates(parameters, requests)[0, place] == pytest.approx(mean, abs=1e-6)
        assert policy.model.widths(parameters, requests)[0, place] == pytest.approx(width, abs=1e-6)


def test_on_the_fly_learns_before_windows_end_and_bounds_the_pending_widths(history):
    options = {"width": "theory", "intercept": False}
    settings = config("otf-linucb", arm_features=TRAITS, options=options)
    _, parameters = learnt(settings, history, until_ms=10)
    x, arms, clicked = history
    vectors = np.array([shared(row, arm)[3:] for row, arm in zip(x, arms, strict=True)])
    inverse = np.linalg.inv(np.eye(6) + vectors.T @ vectors)
    assert parameters["theta"][0] == pytest.approx(inverse @ vectors.T @ clicked, abs=1e-9)
    radius = 1 + np.sqrt(2 * np.log(10) + 6 * np.log(1 + COUNT / 6))
    pending = np.sqrt(np.vecdot(vectors @ inverse, vectors)).sum()
    reach = np.sqrt(np.square(parameters["roots"]).sum() / inverse.trace())
    assert pending <= reach - 2 * radius < 1.2 * pending


def test_a_million_collinear_unscaled_updates_match_a_direct_solve():
    rng, features = np.random.default_rng(0), Features(["cents", "again", "share"], {})
    cents, share = rng.random((2, 10**6), np.float32)
    x = np.column_stack([1e8 * cents, 1e8 * cents, share])
    statistic, rewards = ClosedRegression(features), 0.2 * cents + 0.5 * share + 0.1
    rows = records(arm=np.zeros(len(x), np.uint16), x=x, z=x[:, :0])
    for start in range(0, len(x), 10_000):
        statistic.closed(rows[start : start + 10_000], 1)
        statistic.add_scores(rows[start : start + 10_000], rewards[start : start + 10_000])
    theta = solve(inverse_roots(unpacked(statistic.sums["gram"][0])), statistic.sums["moment"][0])
    assert features.design(x[:1000]) @ theta == pytest.approx(rewards[:1000], abs=1e-4)


@pytest.mark.parametrize(("groups", "width"), [(300, 3), (40, 65)])
def test_squares_add_up_by_group_and_their_roots_invert_them(groups, width):
    rng, triangles = np.random.default_rng(0), np.zeros((groups, triangle_size(width)))
    which, vectors = rng.integers(groups, size=4 * groups), rng.random((4 * groups, width))
    add_squares(triangles, which, vectors, 1)
    add_squares(triangles, which[:groups], vectors[:groups], -1)
    grams = np.zeros((groups, width, width))
    np.add.at(grams, which[groups:], vectors[groups:, :, None] * vectors[groups:, None, :])
    np.testing.assert_allclose(unpacked(triangles), grams, atol=1e-12)
    roots = inverse_roots(grams)
    np.testing.assert_allclose(roots @ roots.mT, np.linalg.inv(grams + np.eye(width)), atol=1e-9)


def test_a_sum_that_must_grow_counts_each_row_once():
    statistic = Statistic(count=(), cells=(0,))
    for arms in ([0], [0, 2, 0]):
        statistic.add("count", np.array(arms), 1)
        statistic.add("cells", (np.array(arms) * 0, np.array(arms)), 1)
    assert statistic.sums["count"].tolist() == statistic.sums["cells"][0].tolist() == [3, 0, 1]


def test_negative_dust_is_no_less_certain_than_no_data():
    roots = inverse_roots(np.array([[[5.0, 90.0], [90.0, -128.0]], [[0.0, 0.0], [0.0, 0.0]]]))
    assert np.isfinite(roots).all()
    assert np.linalg.norm(roots, axis=-1).max() < 1.5


def test_a_thousand_arms_of_32_features_publish_and_serve():
    rng, arms = np.random.default_rng(0), [f"arm-{place}" for place in range(1000)]
    settings = config("linucb", arms=arms, features=[f"f{i}" for i in range(32)], explore=0)
    pipeline, ids = LocalPipeline(settings), np.arange(40_000)
    shown = {"id": ids, "ts": 0 * ids, "arm": arms * 40, "context": rng.random((len(ids), 32))}
    pipeline.feed("impressions", shown)
    pipeline.feed("conversions", {"impression_id": ids[7::1000], "ts": [1] * 40})
    pipeline.advance(10_000)
    message = codec.encode(pipeline.publish()["home"])
    assert len(parts.split(message)) <= 5
    client = Client(settings, offline=True)
    client.install(codec.decode(message, Snapshot))
    assert client.choose("home", [0.5] * 32).arm == "arm-7"


def test_a_model_too_large_to_publish_is_refused():
    with pytest.raises(UsageError, match="dropping features or arms"):
        config("linucb", arms=list(range(1000)), features=[f"f{i}" for i in range(200)])


def test_stray_arms_cannot_take_a_crossed_model_past_the_limit():
    names = [f"f{i}" for i in range(20)]
    pipeline = LocalPipeline(config("linucb-hybrid", features=names, arm_features=names))
    ids, ones = np.arange(100), np.ones((100, 20))
    shown = {"id": ids, "ts": 0 * ids, "arm": ids, "context": ones, "arm_features": ones}
    pipeline.feed("impressions", shown)
    [ledger] = pipeline.shard.report(0, 0, 0).ledgers
    assert len(ledger.arms) == MAX_MODEL_CELLS // (21 * 21) ** 2 + len(["(other)"])


@pytest.mark.parametrize("name", ["otf-lints", "linear-thompson"])
def test_a_bank_gives_the_same_chances_in_blocks(history, name, monkeypatch):
    policy, parameters = learnt(config(name), history)
    rng = np.random.default_rng(0)
    requests = Requests(rng.random((50, 2)), np.eye(3)[rng.integers(3, size=50)] == 0)
    whole = policy.probabilities(parameters, requests)
    monkeypatch.setattr("lagwise.policies.banks.SCORES_AT_ONCE", 7 * 64 * 3)
    np.testing.assert_array_equal(policy.probabilities(parameters, requests), whole)
