"""A policy has two halves. `fit` turns sums into parameters, in the publisher; the other half
turns parameters into decisions, in the client. Neither does I/O or reads a clock."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Generic, TypeAlias, TypeVar

import numpy as np
from msgspec import Meta

from lagwise.config.schema import MAX_ARMS, MAX_MODEL_CELLS, Experiment, Section
from lagwise.config.sections import build
from lagwise.features import Features
from lagwise.rows import Array
from lagwise.statistics.base import Statistic, Sums

# Plain values and arrays. An axis of arms follows `Experiment.arms`.
Parameters: TypeAlias = dict[str, Any]
# What a policy cannot derive from sums, such as its phase. It is checkpointed.
Memory: TypeAlias = dict[str, Any]
OptionsT = TypeVar("OptionsT", bound=Section)
# An option that scales how widely a policy explores.
Width = Annotated[float, Meta(ge=0, le=1000)]


@dataclass(frozen=True)
class Evidence:
    """One experiment's sums, merged over shards."""

    arms: list[str]  # the configured arms, then any others that were logged
    served: int  # how many are configured
    sums: Sums  # a row for each of `arms`
    now_ms: int  # the slowest shard's clock
    window_ms: int
    complete: bool  # every shard has reported; decide nothing for good before that
    excluded: tuple[tuple[int, int], ...] = ()  # the time ranges that a rebuild has left out

    def __getitem__(self, name: str) -> Array:
        """A sum's rows for the configured arms."""
        return self.sums[name][: self.served]


@dataclass(frozen=True, slots=True)
class Requests:
    """Decisions to be made, a row each."""

    x: Array  # stored contexts: (requests, features)
    eligible: Array | None = None  # (requests, arms); None allows all
    z: Array | None = None  # arm features: (requests, arms, arm features)

    def part(self, rows: slice) -> "Requests":
        eligible, z = (each if each is None else each[rows] for each in (self.eligible, self.z))
        return Requests(self.x[rows], eligible, z)


class Policy(ABC, Generic[OptionsT]):
    """Raise `UsageError` from `__init__` to refuse an experiment."""

    options_type: type[OptionsT]
    # Extra fields of the impression that the statistics read: name to numpy type and the
    # number that stands for "not sent". "own arm" keeps whether it names the impression's arm.
    logged: ClassVar[Mapping[str, tuple[str, float]]] = {}
    # It learns from features, so impressions without them do not train it.
    contextual = False
    # Its impressions carry a `slate` of up to this many arms in place of `arm`.
    slate_size: int | None = None

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.options = build(self.options_type, experiment.options, "options")
        self.features = Features.of_users(experiment)
        self.arm_features = Features.of_arms(experiment)
        # About how many numbers each arm's sums take.
        self.cells_per_arm = self.features.width**2 if self.contextual else 1

    @abstractmethod
    def statistics(self) -> list[Statistic]:
        """Empty statistics, for a shard to fill."""

    @abstractmethod
    def fit(self, evidence: Evidence, memory: Memory, rng: np.random.Generator) -> Parameters:
        """May change `memory`. It is called with all sums at zero for the first snapshot."""

    def admit(self) -> None:
        """Called only when this process's own config has the experiment. Settings also come
        through Kafka, so this is the one place to import code that an option names."""

    def most_arms(self) -> int:
        """How many arms' sums there is room for, counting those that are only logged."""
        return min(2 * MAX_ARMS, MAX_MODEL_CELLS // self.cells_per_arm)

    def hold(self, held: Parameters, fresh: Parameters) -> Parameters:
        """What to publish while frozen or rolled back. Spending must never be held."""
        return held

    def describe(self, evidence: Evidence, memory: Memory) -> dict[str, Any]:
        """What the policy adds to its experiment's report."""
        return {}


class Shortcut(ABC):
    """For a policy whose chances follow from which arm scores highest: a client can keep them."""

    @abstractmethod
    def favourite(self, values: list[float], eligible: Array | None) -> int | None:
        """For one stored context and a mask of (1, arms). None if there is a tie."""

    @abstractmethod
    def probabilities(self, favourite: int, requests: Requests) -> Array:
        """What the policy's own `probabilities` gives one request with this favourite."""


class ArmPolicy(Policy[OptionsT]):
    """A policy that picks one arm for each request."""

    @abstractmethod
    def probabilities(self, parameters: Parameters, requests: Requests) -> Array:
        """(requests, arms): each arm's exact chance, before the `explore` share is mixed in."""

    @abstractmethod
    def estimates(self, parameters: Parameters, requests: Requests) -> Array:
        """(requests, arms) or (arms,): expected scores, which the deployment bucket follows."""

    def shortcut(self, parameters: Parameters) -> Shortcut | None:
        return None


def best(scores: Array, requests: Requests) -> Array:
    """Probabilities that share each request equally among its highest-scoring eligible arms."""
    if requests.eligible is not None:
        scores = np.where(requests.eligible, scores, -np.inf)
    if len(requests.x) == 1:
        # A client's usual call, where numpy's reductions along an axis would cost the most.
        top = scores.reshape(1, -1) == scores.flat[scores.argmax()]
        return np.asarray(top / float(np.count_nonzero(top)))
    scores = np.broadcast_to(scores, (len(requests.x), scores.shape[-1]))
    ties = scores == scores.max(axis=1, keepdims=True)
    shares: Array = ties / ties.sum(axis=1, keepdims=True)
    return shares


def uniform(arms: int, requests: Requests) -> Array:
    if requests.eligible is None:
        return np.full((len(requests.x), arms), 1 / arms)
    return best(np.zeros(arms), requests)
