"""What `epsilon-greedy` and `ucb` share: a mean for each arm, `segment_by` and `warm_start`."""

from typing import Annotated, TypeVar

import numpy as np
from msgspec import Meta

from lagwise.config.schema import Experiment, Section
from lagwise.config.sections import suggest
from lagwise.errors import UsageError
from lagwise.features import MAX_MAGNITUDE, Features
from lagwise.policies.base import ArmPolicy, Evidence, Memory, Parameters, Requests
from lagwise.policies.regressions import arm_vectors
from lagwise.policies.warm_start import Predictions, WarmStart
from lagwise.rows import Array
from lagwise.statistics.base import Statistic
from lagwise.statistics.segments import SegmentMeans


class MeansOptions(Section, frozen=True):
    segment_by: str | tuple[str, ...] = ()
    warm_start: tuple[Annotated[float, Meta(ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE)], ...] = ()


OptionsT = TypeVar("OptionsT", bound=MeansOptions)


class Segments:
    """By the value of one categorical feature, or by which of some numeric features is largest."""

    def __init__(self, features: Features, names: str | tuple[str, ...]) -> None:
        self.names = (names,) if isinstance(names, str) else names
        for name in self.names:
            if name not in features.names:
                hint = suggest(name, features.names)
                raise UsageError(f"options.segment_by: {name!r} is not in features: {hint}")
        self.columns = [features.names.index(name) for name in self.names]
        categories = [features.codes[place] for place in self.columns if place in features.codes]
        if len(categories) != (len(self.names) == 1):
            raise UsageError(
                "options.segment_by takes one feature that is listed in categories, "
                "or several numeric ones, of which the largest decides"
            )
        self.count = len(categories[0]) + 1 if categories else max(len(self.names), 1)

    def of(self, x: Array) -> Array:
        if not self.columns:
            return np.zeros(len(x), np.intp)
        values = x[:, self.columns]
        return values[:, 0].astype(np.intp) if len(self.columns) == 1 else values.argmax(axis=1)


class MeansPolicy(ArmPolicy[OptionsT]):
    """Its parameters are tables of (segments, arms)."""

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        self.segments = Segments(self.features, self.options.segment_by)
        weights, arm_width = self.options.warm_start, len(self.arm_features.names)
        self.warm_start = WarmStart(self.features, arm_width, weights) if weights else None
        self.contextual = bool(self.segments.names or weights)
        self.cells_per_arm = self.segments.count

    def statistics(self) -> list[Statistic]:
        # A warm start leaves out impressions with no context, so it cannot share others' sums.
        cells = self.segments.count, self.segments.of, repr((self.segments.names, self.contextual))
        warm = [Predictions(self.warm_start, *cells)] if self.warm_start else []
        return [SegmentMeans(*cells), *warm]

    def fit(self, evidence: Evidence, memory: Memory, rng: np.random.Generator) -> Parameters:
        scores = evidence["segments.score"]
        if self.warm_start:
            scores = scores - evidence["warm.predicted"]
        return {"means": (scores / evidence["segments.count"].clip(1)).T}

    def estimates(self, parameters: Parameters, requests: Requests) -> Array:
        means: Array = parameters["means"][self.segments.of(requests.x)]
        if self.warm_start:
            means = means + self.warm_start.predict(requests.x, arm_vectors(self, requests))
        return means
