"""What every incentive policy shares: the phases, the budget, and when it is safe to offer."""

from abc import abstractmethod
from collections.abc import Mapping
from enum import StrEnum
from typing import Annotated, Any, ClassVar, TypeVar

import numpy as np
from msgspec import Meta

from lagwise.config.schema import Experiment, Section
from lagwise.durations import UNITS_MS
from lagwise.errors import UsageError
from lagwise.policies.base import Evidence, Memory, Parameters, Policy
from lagwise.rows import MICROS, NEVER_MS, Array
from lagwise.statistics.base import Statistic
from lagwise.statistics.counts import ClosedMeans
from lagwise.statistics.money import as_micros
from lagwise.statistics.spending import Offers

# Unless `exploration_cap` says otherwise, this share of the expected users.
EXPLORATION_SHARE = 0.25
MOST_MICROS = 2**63 - 1  # that a snapshot can hold


class Phase(StrEnum):
    EXPLORE = "explore"
    EXPLOIT = "exploit"
    SELF_SUSTAIN = "self-sustain"


class IncentiveOptions(Section, frozen=True):
    incentive: Annotated[float, Meta(ge=1 / MICROS, le=1e9)] | None = None
    budget: Annotated[float, Meta(ge=0, le=1e12)] | None = None
    expected_users: Annotated[int, Meta(ge=2)] = 100_000
    offer_ttl_ms: Annotated[int, Meta(ge=1)] = UNITS_MS["m"]
    exploration_cap: Annotated[int, Meta(ge=1)] | None = None  # in users whose window has ended
    # The paper has a margin of 1 and never goes back, which a strong initial bias defeats.
    margin: Annotated[float, Meta(ge=1, le=1e6)] = 3.0
    reenter: bool = True


OptionsT = TypeVar("OptionsT", bound=IncentiveOptions)


class IncentivePolicy(Policy[OptionsT]):
    """Memory holds the `phase`, the `candidates` for the best arm, the `best` once it is chosen,
    the `arms` it knows, and the `users` and `excluded` ranges that exploring began with."""

    logged: ClassVar[Mapping[str, tuple[str, float]]] = {
        "offer": ("own arm", 0),
        "offer_amount": ("float64", 0),
    }
    # The phases in which it offers money.
    paying: ClassVar[tuple[Phase, ...]] = (Phase.EXPLORE, Phase.EXPLOIT)

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        if not experiment.arms:
            raise UsageError("list in arms what users can pick from")
        if self.paying and self.options.incentive is None:
            raise UsageError("options needs incentive: what one offer pays, as in incentive = 2.5")
        if experiment.buckets:
            raise UsageError("buckets cannot split users who all follow one popularity: remove it")

    @abstractmethod
    def explore(self, pulls: Array, rewards: Array, candidates: Array) -> tuple[Array, Array]:
        """Masks of the arms that may still be the best, and of those to offer: none when done."""

    def statistics(self) -> list[Statistic]:
        return [ClosedMeans(), Offers(self.experiment.horizon_ms)]

    def fit(self, evidence: Evidence, memory: Memory, rng: np.random.Generator) -> Parameters:
        # Sums that lack a shard may serve for now, but settle nothing.
        memory = memory if evidence.complete else dict(memory)
        offered = self._advance(evidence, memory, rng) & (memory["phase"] in self.paying)
        limit, paid, owed = self._budget_micros(evidence)
        left = None if limit is None else max(-MOST_MICROS, min(limit - paid - owed, MOST_MICROS))
        return {
            "phase": memory["phase"],
            "chances": offered / max(offered.sum(), 1),
            "amount_micros": round((self.options.incentive or 0) * MICROS),
            "left_micros": left,
            "as_of_ms": None if evidence.now_ms == -NEVER_MS else evidence.now_ms,
        }

    def hold(self, held: Parameters, fresh: Parameters) -> Parameters:
        return held | {name: fresh[name] for name in ("left_micros", "as_of_ms")}

    def may_offer(self, parameters: Parameters, age_ms: int, promised_micros: int = 0) -> bool:
        """`age_ms` is that of the budget's figures, and `promised_micros` what they leave out."""
        if not parameters or age_ms > self.options.offer_ttl_ms:
            return False
        left = parameters["left_micros"]
        affordable = left is None or left - promised_micros >= parameters["amount_micros"]
        return bool(affordable and parameters["chances"].any())

    def describe(self, evidence: Evidence, memory: Memory) -> dict[str, Any]:
        limit, paid, owed = self._budget_micros(evidence)
        return {
            "phase": memory.get("phase", self.first_phase().value),
            "best_arm": memory.get("best"),
            "offers": {
                name: int(evidence.sums[f"{Offers.name}.{name}"].sum())
                for name in ("made", "redeemed")
            },
            "budget": {
                "limit": None if limit is None else limit / MICROS,
                "paid": paid / MICROS,
                "reserved": owed / MICROS,
                "left": None if limit is None else (limit - paid - owed) / MICROS,
            },
        }

    def first_phase(self) -> Phase:
        return Phase.EXPLORE if self.paying else Phase.SELF_SUSTAIN

    def _budget_micros(self, evidence: Evidence) -> tuple[int | None, int, int]:
        """The limit, and what is paid and owed on all arms under every model there has been."""
        budget, sums = self.options.budget, evidence.sums
        return (
            None if budget is None else round(budget * MICROS),
            as_micros(sums["books.cost"].sum(axis=0)),
            as_micros(sums[f"{Offers.name}.pooled_owed"]),
        )

    def _advance(self, evidence: Evidence, memory: Memory, rng: np.random.Generator) -> Array:
        """Moves through as many phases as the evidence allows, and marks the arms to offer."""
        arms, options = np.array(self.experiment.arms), self.options
        pulls, rewards = evidence["means.count"], evidence["means.score"]
        users = int(evidence.sums["means.count"].sum())
        if self._must_start_over(evidence, memory):
            memory.update(phase=self.first_phase().value, best=None, users=users)
            memory.update(candidates=arms.tolist(), excluded=repr(evidence.excluded))
        memory["arms"] = arms.tolist()
        if memory["phase"] == Phase.EXPLORE:
            candidates, offered = self.explore(pulls, rewards, np.isin(arms, memory["candidates"]))
            memory["candidates"] = arms[candidates].tolist()
            cap = options.exploration_cap or EXPLORATION_SHARE * options.expected_users
            if offered.any() and users - memory["users"] < cap:
                return offered
            means = np.where(candidates, rewards / pulls.clip(1), -np.inf)
            best = str(rng.choice(arms[means == means.max()]))
            memory.update(phase=Phase.EXPLOIT.value, best=best, candidates=[best])
        chosen: Array = arms == memory["best"]
        if memory["phase"] == Phase.EXPLOIT or options.reenter:
            dominates = rewards[chosen].sum() >= options.margin * rewards[~chosen].sum()
            behind = Phase.EXPLOIT in self.paying and not dominates
            memory["phase"] = (Phase.EXPLOIT if behind else Phase.SELF_SUSTAIN).value
        return chosen

    def _must_start_over(self, evidence: Evidence, memory: Memory) -> bool:
        """A rebuild may undo a verdict, a new arm may be the best, and a retired one cannot be."""
        arms = set(self.experiment.arms)
        return (
            memory.get("excluded") != repr(evidence.excluded)
            or not arms.issubset(memory["arms"])
            or arms.isdisjoint(memory["candidates"])
        )


def lowest(values: Array, among: Array) -> Array:
    """Marks every arm of `among` that ties for the lowest value."""
    return np.asarray(among & (values == values[among].min()))
