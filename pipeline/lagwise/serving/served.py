"""A snapshot made ready for requests, and tried out before any of them sees it."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
import numpy as np

from lagwise.errors import UsageError
from lagwise.policies import policy_for
from lagwise.policies.base import ArmPolicy, Policy
from lagwise.policies.choosing import Snapshot
from lagwise.policies.incentives.base import IncentivePolicy
from lagwise.policies.journeys.base import JourneyPolicy
from lagwise.policies.slates.choosing import SlateChooser
from lagwise.rows import Bucket
from lagwise.serving.picking import EVERY_ARM, Picker, Reader

MAX_EMPTY_CELLS = 2**22

PolicyT = TypeVar("PolicyT")


class _Terms(msgspec.Struct):
    """What `offer` reads."""

    phase: str
    amount_micros: int
    left_micros: int | None
    as_of_ms: int | None


class Served:
    """One snapshot, with what is worked out once for it. Version 0 has no parameters."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.policy: Policy[Any] = policy_for(snapshot.experiment)
        picks = isinstance(self.policy, ArmPolicy) and snapshot.experiment.arms
        self.picker = Picker(snapshot) if picks else None
        self.reader = self.picker or Reader(snapshot, self.policy)
        shows = self.policy.slate_size and snapshot.experiment.arms
        self.slates = SlateChooser(snapshot) if shows else None

    def age_ms(self, now_ms: int) -> int | None:
        """None until a snapshot has come."""
        return max(0, now_ms - self.snapshot.stamp_ms) if self.snapshot.version else None

    @np.errstate(all="ignore")
    def rehearse(self) -> None:
        """Raises, in any way, unless the parameters can be drawn from."""
        experiment = self.snapshot.experiment
        if not experiment.arms:
            return
        if not (self.picker or self.snapshot.parameters):
            raise ValueError("it has no parameters")
        for array in self.snapshot.parameters.values():
            if isinstance(array, np.ndarray) and not array.size:
                _check_empty(array.shape)
        for bucket in Bucket if experiment.buckets else [Bucket.LEARNING]:
            self._rehearse(bucket, len(experiment.arms))

    def _rehearse(self, bucket: Bucket, arms: int) -> None:
        policy, parameters = self.policy, self.snapshot.parameters
        if self.picker:
            for menu in (EVERY_ARM, self.picker.menu(self.picker.arms[-1:])):
                _check_chances(self.picker.odds(None, menu, None, bucket)[0], arms)
        elif self.slates:
            self.slates.rehearse()
        elif isinstance(policy, JourneyPolicy):
            requests = self.reader.requests(None, EVERY_ARM, None)
            _check_chances(chances := policy.frequency_chances(parameters, requests, bucket)[0])
            frequency, sent = np.array([len(chances)]), np.zeros((1, arms), bool)
            first = policy.message_chances(parameters, requests, frequency, sent, bucket)
            _check_chances(first[0], arms)
        elif isinstance(policy, IncentivePolicy):
            msgspec.convert(parameters, _Terms)
            if parameters["chances"].any():
                _check_chances(parameters["chances"], arms)


def policy_guard(family: type[PolicyT], complaint: str) -> Callable[[Served], PolicyT]:
    """A function that gives an experiment's policy, or refuses one of another family."""

    def policy_of(served: Served) -> PolicyT:
        if not isinstance(served.policy, family):
            name, policy = served.snapshot.name, served.snapshot.experiment.policy
            raise UsageError(f"the policy of {name!r}, {policy}, {complaint}")
        return served.policy

    return policy_of


def _check_empty(shape: tuple[int, ...]) -> None:
    """An array with no cells takes no bytes, however long its other sides claim to be."""
    if math.prod(filter(None, shape)) > MAX_EMPTY_CELLS:
        raise ValueError(f"one of its parameters has the shape {shape}")


def _check_chances(chances: Any, count: int | None = None) -> None:
    if count not in (None, len(chances)) or min(chances) < 0 or not abs(sum(chances) - 1) < 1e-5:
        raise ValueError("its parameters do not give a distribution")
