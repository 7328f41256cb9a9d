"""The base of scenarios in which the site picks one arm for each visitor."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import astuple

from lagwise.features import Features
from lagwise.policies.base import ArmPolicy, Requests
from lagwise.policies.choosing import Chooser, draw
from lagwise.rows import Array, Bucket
from lagwise.wire.impressions import BUCKETS
from lagwise_sim.scenario import Scenario, SettingsT
from lagwise_sim.site import Desk, LocalSite, Site

BUCKET_NAMES = np.array([bucket.name.lower() for bucket in Bucket])


@dataclass(frozen=True)
class Visitors:
    """A row each. An axis of arms follows the experiment's `arms`."""

    steps: Array  # when each comes; any number may share a step
    rates: Array  # (visitors, arms) or (arms,): the chance of converting in the end
    context: Array | list[Any] | None = None  # as a client would send it
    eligible: Array | None = None  # (visitors, arms)
    arm_features: Array | None = None  # (visitors, arms, arm features), unless they are fixed


@dataclass(frozen=True)
class Choices:
    ids: Array
    arms: Array  # places in the experiment's `arms`
    buckets: Array


class ArmScenario(Scenario[SettingsT]):
    """Regret is the rate of the best eligible arm less that of the arm shown."""

    family = ArmPolicy

    @abstractmethod
    def visitors(self, steps: Array) -> Visitors:
        """Who comes during these steps."""

    def react(self, site: Site, visitors: Visitors, choices: Choices, rates: Array) -> None:
        """Each visitor converts at the rate of the arm shown, after that arm's delay."""
        converts = self.rng.random(len(rates)) < rates
        delays = self.delays.sample(self.rng, choices.arms[converts])
        site.convert(visitors.steps[converts] + delays, choices.ids[converts])

    def judged(self, choices: Choices) -> Array | bool:
        """Marks the choices that count toward the regret."""
        return True

    def play(self, site: Site, steps: Array) -> Array:
        visitors = self.visitors(steps)
        count = len(visitors.steps)
        if not count:
            return np.zeros(len(steps))
        choices = site.ask(ArmDesk(), visitors)
        rates = np.broadcast_to(visitors.rates, (count, len(site.experiment.arms)))
        shown = rates[np.arange(count), choices.arms]
        self.react(site, visitors, choices, shown)
        allowed = True if visitors.eligible is None else visitors.eligible
        best = rates.max(axis=1, where=allowed, initial=0)
        lost = (best - shown) * self.judged(choices)
        return np.bincount(visitors.steps - steps[0], lost, len(steps))


def hindsight(policy: str, arms: list[str], rates: Any) -> dict[str, Any]:
    """The options that tell `omniscient` each arm's overall rate; none for other policies."""
    return (
        {"rates": dict(zip(arms, map(float, rates), strict=True))} if policy == "omniscient" else {}
    )


class ArmDesk(Desk[Visitors, Choices]):
    def from_snapshot(self, site: LocalSite, question: Visitors) -> Choices:
        chooser, count = Chooser(site.snapshot), len(question.steps)
        requests, experiment = _requests(site.policy.features, question), site.experiment
        buckets = np.zeros(count, np.intp)
        chances = chooser.distribution(requests)
        columns: dict[str, Any] = {}
        if experiment.buckets:
            # Every visitor is a new user, so the hash that picks a bucket is a random draw.
            buckets = site.rng.choice(len(Bucket), count, p=astuple(experiment.buckets))
            columns["bucket"] = BUCKET_NAMES[buckets]
            for bucket in (Bucket.DEPLOYMENT, Bucket.RANDOM):
                if (own := buckets == bucket).any():
                    chances = np.where(
                        own[:, None], chooser.distribution(requests, bucket), chances
                    )
        arms, columns["propensity"] = draw(chances, site.rng)
        names = np.array(experiment.arms)
        if question.context is not None:
            columns["context"] = question.context
        if question.arm_features is not None:
            columns["arm_features"] = question.arm_features[np.arange(count), arms]
        if question.eligible is not None and site.recording:
            columns["eligible"] = [names[allowed].tolist() for allowed in question.eligible]
        return Choices(site.log(question.steps, arm=names[arms], **columns), arms, buckets)

    def through_client(self, site: Site, client: Any, question: Visitors) -> Choices:
        names = np.array(site.experiment.arms)
        decisions = []
        for row, step in enumerate(question.steps.tolist()):
            asked: dict[str, Any] = {}
            if question.context is not None:
                asked["context"] = question.context[row]
            if question.eligible is not None:
                asked["eligible"] = names[question.eligible[row]].tolist()
            if question.arm_features is not None:
                asked["arm_features"] = dict(zip(names, question.arm_features[row], strict=True))
            site.at(step)
            decisions.append(client.choose(site.name, **asked))
        return Choices(
            np.array([decision.id for decision in decisions]),
            np.array([site.experiment.arms.index(decision.arm) for decision in decisions]),
            np.array([BUCKETS[decision.bucket or ""] for decision in decisions]),
        )


def _requests(features: Features, visitors: Visitors) -> Requests:
    x = np.zeros((len(visitors.steps), len(features.names)), np.float32)
    if visitors.context is not None:
        x = features.encode(visitors.context)
    return Requests(x, visitors.eligible, visitors.arm_features)
