"""The base of scenarios in which a user comes at each step, and is sent a journey of messages.

Regret adds up what each decision loses against the best one, given those made before it: first
the frequency, then each message. In expectation that is the best journey's value less the one sent.
"""

from abc import abstractmethod
from dataclasses import dataclass, fields
from typing import Annotated, Any, Self, TypeVar

import numpy as np
from msgspec import Meta

from lagwise.errors import UsageError
from lagwise.policies.base import Requests
from lagwise.policies.choosing import draw
from lagwise.policies.journeys.base import JourneyPolicy
from lagwise.policies.journeys.optimiser import best_plans, best_values, plan_values
from lagwise.rows import Array
from lagwise_sim.scenario import Capture, Scenario, Settings
from lagwise_sim.site import Desk, LocalSite, Site


class JourneySettings(Settings, frozen=True):
    capture: Capture = 0.999  # a click that the window misses is taken for a skip
    period: Annotated[int, Meta(ge=1)] = 200


SettingsT = TypeVar("SettingsT", bound=JourneySettings)


@dataclass
class Users:
    """A row each. A user is known by the step at which they came."""

    attraction: Array  # (users, messages)
    staying: Array  # (users, frequencies)
    x: Array  # (users, features)
    z: Array  # (users, messages, arm features)
    came: Array
    due: Array  # the step of the next message
    frequency: Array
    sent: Array  # (users, messages)

    @classmethod
    def arriving(cls, steps: Array, attraction: Array, staying: Array, x: Array, z: Array) -> Self:
        unsent = np.zeros(attraction.shape, bool)
        return cls(attraction, staying, x, z, steps, steps.copy(), np.zeros_like(steps), unsent)

    def where(self, mask: Array) -> "Users":
        return Users(*(getattr(self, field.name)[mask] for field in fields(self)))

    def plus(self, others: "Users") -> "Users":
        names = (field.name for field in fields(self))
        return Users(*(np.concatenate([getattr(self, n), getattr(others, n)]) for n in names))

    def own_staying(self) -> Array:
        return np.asarray(self.staying[np.arange(len(self.came)), self.frequency - 1])


class JourneyScenario(Scenario[SettingsT]):
    family = JourneyPolicy
    rewards: Array  # a subclass sets these two
    longest: int

    def __init__(self, settings: SettingsT, rng: np.random.Generator) -> None:
        super().__init__(settings, rng)
        self.waiting: Users | None = None  # those whose journeys go on
        self.journeys: dict[int, Any] = {}  # what a client gave, by user
        self.best_frequency: list[Array] = []

    @abstractmethod
    def arrivals(self, steps: Array) -> Users: ...

    def experiment(self, policy: str) -> dict[str, Any]:
        return {
            "arms": [f"message-{place + 1}" for place in range(len(self.rewards))],
            "options": {
                "max_messages": self.longest,
                "period": f"{self.settings.period}ms",
                "rewards": self.rewards.tolist(),
            },
        }

    def play(self, site: Site, steps: Array) -> Array:
        policy = site.policy
        if site.experiment.buckets or policy.longest > self.longest:
            raise UsageError(f"these users take no buckets, and at most {self.longest} messages")
        users = self.arrivals(steps)
        users.frequency = site.ask(FrequencyDesk(self.journeys), users)
        values = best_values(users.attraction, self.rewards, users.staying)
        regret: Array = values.max(axis=1) - values[np.arange(len(steps)), users.frequency - 1]
        self.best_frequency.append(regret == 0)
        users = self.waiting.plus(users) if self.waiting else users
        while (now := users.due <= steps[-1]).any():
            due = users.where(now)
            ids, messages = site.ask(MessageDesk(self.journeys), due)
            regret += np.bincount(due.due - steps[0], self._send(due, messages), len(steps))
            goes_on = self._react(site, due, ids, messages) & (due.sent.sum(axis=1) < due.frequency)
            for user in due.came[~goes_on].tolist() if self.journeys else ():
                del self.journeys[user]
            due.due += policy.gaps_ms(due.frequency)
            users = users.where(~now).plus(due.where(goes_on))
        self.waiting = users
        return regret

    def metrics(self, report: dict[str, Any]) -> dict[str, float]:
        """`best_frequency` is the share of the last tenth of users who were given theirs."""
        given = np.concatenate(self.best_frequency)
        return {
            "best_frequency": float(given[len(given) * 9 // 10 :].mean()),
            "abandoned": sum(row["abandoned"] for row in report["frequencies"].values()),
        }

    def _send(self, users: Users, messages: Array) -> Array:
        """Marks the messages as sent, and returns what each loses."""
        rows, before = np.arange(len(messages)), self._still_possible(users)
        users.sent[rows, messages] = True
        clicks = users.attraction[rows, messages]
        after = users.own_staying() * (1 - clicks) * self._still_possible(users)
        return np.asarray((before - clicks * self.rewards[messages] - after).clip(0))

    def _still_possible(self, users: Users) -> Array:
        truth = users.attraction, self.rewards, users.own_staying()
        plans = best_plans(*truth, users.frequency - users.sent.sum(axis=1), ~users.sent)
        return plan_values(*truth, plans)

    def _react(self, site: Site, users: Users, ids: Array, messages: Array) -> Array:
        """Marks the users who skip and stay."""
        count = len(messages)
        clicks = self.rng.random(count) < users.attraction[np.arange(count), messages]
        leaves = ~clicks & (self.rng.random(count) >= users.own_staying())
        heard = users.due + self.delays.sample(self.rng, messages)
        acts = clicks | leaves
        site.convert(heard[acts], ids[acts], kind=np.where(clicks, "convert", "abandon")[acts])
        return np.asarray(~acts)


@dataclass(frozen=True)
class FrequencyDesk(Desk[Users, Array]):
    journeys: dict[int, Any]

    def from_snapshot(self, site: LocalSite, question: Users) -> Array:
        requests = Requests(question.x, z=question.z)
        chances = site.policy.frequency_chances(site.snapshot.parameters, requests)
        return draw(chances, site.rng)[0] + 1

    def through_client(self, site: Site, client: Any, question: Users) -> Array:
        users = question.came.tolist()
        for user, x, z in zip(users, question.x.tolist(), question.z.tolist(), strict=True):
            site.at(user)
            by_arm = dict(zip(site.experiment.arms, z, strict=True)) if question.z.size else None
            self.journeys[user] = client.start_journey(site.name, x, user=user, arm_features=by_arm)
        return np.array([self.journeys[user].frequency for user in users])


@dataclass(frozen=True)
class MessageDesk(Desk[Users, tuple[Array, Array]]):
    """Answers with the impressions' ids, and the messages' places among the arms."""

    journeys: dict[int, Any]

    def from_snapshot(self, site: LocalSite, question: Users) -> tuple[Array, Array]:
        asked = site.snapshot.parameters, Requests(question.x, z=question.z), question.frequency
        messages, propensity = draw(site.policy.message_chances(*asked, question.sent), site.rng)
        columns = site.policy.extra_fields(*asked, messages)
        if question.x.size:
            columns["context"] = question.x
        if question.z.size:
            columns["arm_features"] = question.z[np.arange(len(messages)), messages]
        ids = site.log(
            question.due,
            arm=np.array(site.experiment.arms)[messages],
            propensity=propensity,
            journey=question.came,
            frequency=question.frequency,
            position=question.sent.sum(axis=1) + 1,
            **columns,
        )
        return ids, messages

    def through_client(self, site: Site, client: Any, question: Users) -> tuple[Array, Array]:
        decisions = []
        for user, step in zip(question.came.tolist(), question.due.tolist(), strict=True):
            site.at(step)
            decisions.append(client.next_message(self.journeys[user]))
        places = [site.experiment.arms.index(decision.arm) for decision in decisions]
        return np.array([decision.id for decision in decisions]), np.array(places)
