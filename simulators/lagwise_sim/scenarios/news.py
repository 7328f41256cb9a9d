"""The front page of Li, Chu, Langford and Schapire 2010, with made-up readers and articles."""

from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from lagwise.features import Features
from lagwise.policies.warm_start import fit_warm_start
from lagwise.rows import Array, Bucket
from lagwise_sim.arms import ArmScenario, Choices, Visitors, hindsight
from lagwise_sim.scenario import Settings, Steps
from lagwise_sim.site import Site

CLUSTERS = [f"cluster-{place + 1}" for place in range(5)]
OLDER_IMPRESSIONS = 20_000


class NewsSettings(Settings, frozen=True):
    steps: Steps = 20_000
    delay: str | int = 200
    articles: Annotated[int, Meta(ge=1, le=1000)] = 20
    # For epsilon-greedy and ucb: `segment_by` the nearest cluster, and a `warm_start`.
    segmented: bool = False
    warm: bool = False


class News(ArmScenario[NewsSettings]):
    """Readers click on articles near their interests, in a learning and a deployment bucket.

    Two come in each step, and half are in each bucket. Regret is that of the learning bucket.
    """

    settings_type = NewsSettings
    policies = ("linucb", "linucb-hybrid", "ucb", "epsilon-greedy", "omniscient")

    def __init__(self, settings: NewsSettings, rng: np.random.Generator) -> None:
        super().__init__(settings, rng)
        self.topics = _memberships(rng, settings.articles)
        self.base_rates = 0.03 + rng.uniform(0, 0.03, settings.articles)
        self._older_rng = rng.spawn(1)[0]
        # Expected clicks by bucket: on what was shown, and on an article picked at random.
        self._clicks = np.zeros((2, len(Bucket)))

    def experiment(self, policy: str) -> dict[str, Any]:
        arms = [f"article-{place + 1}" for place in range(self.settings.articles)]
        options = hindsight(policy, arms, self.rates(np.full(len(CLUSTERS), 1 / len(CLUSTERS))))
        if policy == "ucb":
            options["alpha"] = 0.3
        if self.settings.segmented and policy in ("ucb", "epsilon-greedy"):
            options["segment_by"] = CLUSTERS
        if self.settings.warm and policy in ("ucb", "epsilon-greedy"):
            options["warm_start"] = self._warm_start()
        return {
            "arms": arms,
            "features": CLUSTERS,
            "arm_features": dict(zip(arms, self.topics.tolist(), strict=True)),
            "buckets": {"learning": 0.5, "deployment": 0.5},
            "options": options,
        }

    def rates(self, readers: Array) -> Array:
        return np.asarray(self.base_rates + 0.25 * readers @ self.topics.T)

    def visitors(self, steps: Array) -> Visitors:
        readers = _memberships(self.rng, 2 * len(steps))
        return Visitors(steps.repeat(2), self.rates(readers), readers)

    def react(self, site: Site, visitors: Visitors, choices: Choices, rates: Array) -> None:
        super().react(site, visitors, choices, rates)
        for total, clicks in zip(self._clicks, (rates, visitors.rates.mean(axis=1)), strict=True):
            total += np.bincount(choices.buckets, clicks, len(Bucket))

    def judged(self, choices: Choices) -> Array:
        return np.asarray(choices.buckets == Bucket.LEARNING)

    def metrics(self, report: dict[str, Any]) -> dict[str, float]:
        """The paper's measure: a bucket's click rate over that of random articles."""
        shown, random = self._clicks
        return {
            f"{bucket.name.lower()}_rate": shown[bucket] / random[bucket] if random[bucket] else 0.0
            for bucket in (Bucket.LEARNING, Bucket.DEPLOYMENT)
        }

    def _warm_start(self) -> list[float]:
        """Trained on older random traffic, which saw other articles."""
        rng = self._older_rng
        readers, topics = _memberships(rng, OLDER_IMPRESSIONS), _memberships(rng, OLDER_IMPRESSIONS)
        clicked = rng.random(OLDER_IMPRESSIONS) < 0.045 + 0.25 * np.vecdot(readers, topics)
        return fit_warm_start(Features(CLUSTERS, {}), readers, topics, clicked)


def _memberships(rng: np.random.Generator, count: int) -> Array:
    return rng.dirichlet(np.full(len(CLUSTERS), 0.3), count)
