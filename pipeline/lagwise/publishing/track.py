"""One experiment as the publisher follows it: its plan, its policy's memory, and its brakes."""

from copy import deepcopy
from typing import Any, Literal

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from lagwise.durations import format_duration, format_instant
from lagwise.errors import UsageError
from lagwise.plan import BEGINNING_MS, ExperimentPlan, Model
from lagwise.policies import policy_for
from lagwise.policies.base import Evidence, Memory
from lagwise.policies.choosing import Snapshot
from lagwise.publishing import planning
from lagwise.publishing.lift import describe_buckets
from lagwise.publishing.past import latest_within, with_newest
from lagwise.publishing.report import describe_arms
from lagwise.tuning.tuner import Tuner
from lagwise.wire.updates import ExperimentCommand, Freeze, Rebuild, Resume, Rollback, SetWindow

MAX_EXCLUDED_RANGES = 64


class Track(Struct):
    name: str
    plan: ExperimentPlan
    memory: Memory = {}
    snapshot: Snapshot | None = None
    past: list[Snapshot] = []  # to roll back to, oldest first
    frozen: bool = False
    fitted_ms: int = 0  # when the parameters being served were fitted
    window_override: int | Literal["auto"] | None = None
    tuner: Tuner = field(default_factory=Tuner)

    @property
    def window_setting(self) -> int | Literal["auto"]:
        return self.window_override or self.plan.model.experiment.window_ms

    def configure(self, model: Model, start_ms: int) -> str | None:
        """Takes a worker's config, and says what has changed."""
        before = self.plan.model
        self.plan = planning.with_model(self.plan, model)
        if self.plan.model == before:
            return None
        if (
            isinstance(self.window_override, int)
            and self.window_override > model.experiment.horizon_ms
        ):
            self.window_override = None
        self._apply_window_setting(start_ms)
        fresh = self.plan.model.generation != before.generation
        if fresh:
            self.tuner = Tuner()
        if fresh or model.experiment.policy != before.experiment.policy:
            self.memory = {}
        return "config changed: a fresh model starts" if fresh else "config changed"

    def obey(self, command: ExperimentCommand, start_ms: int) -> str:
        """Says what was done, or raises `UsageError`. A new window starts at `start_ms`."""
        match command:
            case SetWindow(window_ms=window_ms):
                if isinstance(window_ms, int):
                    planning.check_window(window_ms, self.plan.model.experiment.horizon_ms)
                self.window_override = window_ms
                self._apply_window_setting(start_ms)
                if (setting := self.window_setting) == "auto":
                    return "window set to auto"
                return f"window set to {format_duration(setting)} from {format_instant(start_ms)}"
            case Freeze():
                self.frozen = True
                return "frozen"
            case Resume():
                self.frozen = False
                self.tuner.overruled = self.tuner.guard.holding
                return "resumed"
            case Rollback(version=version, before_ms=before_ms):
                if version is None and before_ms is None:
                    before_ms = self.fitted_ms - 1  # the one before what is being served
                self.snapshot, self.frozen = latest_within(self.past, version, before_ms), True
                self.fitted_ms = self.snapshot.stamp_ms
                when = format_instant(self.fitted_ms)
                return f"rolled back to version {self.snapshot.version} of {when}, and frozen"
            case Rebuild(without=None):
                self._exclude(())
                return "rebuilt with no range left out"
            case Rebuild(without=(first_ms, last_ms)):
                if len(self.plan.excluded) >= MAX_EXCLUDED_RANGES:
                    raise UsageError(
                        f"{MAX_EXCLUDED_RANGES} ranges are left out already: give --undo, "
                        "then leave out fewer and wider ones"
                    )
                self._exclude((*self.plan.excluded, (first_ms, last_ms)))
                first = "the start" if first_ms == BEGINNING_MS else format_instant(first_ms)
                return f"rebuilt without {first} to {format_instant(last_ms)}"
        raise UsageError(f"unknown command {command!r}")

    def refresh(
        self,
        evidence: Evidence,
        version: int,
        stamp_ms: int,
        start_ms: int,
        rng: np.random.Generator,
    ) -> list[str]:
        """Returns notes for the history. A new automatic window would start at `start_ms`."""
        notes = [self.tuner.observe(evidence, self.plan.model.experiment)]
        if self.window_setting == "auto" and not self.frozen:
            notes.append(self._tune(evidence, start_ms))
        self._fit(evidence, version, stamp_ms, rng)
        return [note for note in notes if note]

    def _tune(self, evidence: Evidence, start_ms: int) -> str | None:
        experiment = self.plan.model.experiment
        if not (better := self.tuner.next_window(evidence, experiment)):
            return None
        window_ms, why = better
        self.plan = planning.with_window(self.plan, start_ms, window_ms)
        return f"window tuned to {format_duration(window_ms)}: {why}"

    def _fit(
        self, evidence: Evidence, version: int, stamp_ms: int, rng: np.random.Generator
    ) -> None:
        experiment, last = self.plan.model.experiment, self.snapshot
        if not experiment.arms:
            self.snapshot = None
            return
        # Until every shard has caught up with a change, the sums are too small to learn from.
        held = last is not None and (
            self.frozen or self.tuner.guard.holding or not evidence.complete
        )
        policy = policy_for(experiment)
        parameters = policy.fit(evidence, deepcopy(self.memory) if held else self.memory, rng)
        if last and held:
            if evidence.complete and last.experiment.policy == experiment.policy:
                parameters = policy.hold(last.parameters, parameters)
            else:
                parameters = last.parameters
            experiment = last.experiment
        self.snapshot = Snapshot(self.name, version, stamp_ms, experiment, parameters)
        if not held:
            self.fitted_ms = stamp_ms
            self.past = with_newest(self.past, self.snapshot)

    def describe(self, evidence: Evidence) -> dict[str, Any]:
        experiment = self.plan.model.experiment
        return {
            "policy": experiment.policy,
            "window_ms": self.plan.windows[-1].window_ms,
            "window_auto": self.window_setting == "auto",
            "window_config": {
                "window_ms": experiment.window_ms,
                "min_window_ms": experiment.min_window_ms,
                "max_window_ms": experiment.longest_window_ms,
            },
            "horizon_ms": experiment.horizon_ms,
            "version": self.snapshot.version if self.snapshot else 0,
            "frozen": self.frozen,
            "arms": describe_arms(evidence),
        }

    def describe_learning(self, evidence: Evidence) -> dict[str, Any]:
        experiment = self.plan.model.experiment
        return {
            **self.tuner.describe(evidence, experiment),
            **describe_buckets(evidence),
            **policy_for(experiment).describe(evidence, self.memory),
        }

    def _exclude(self, ranges: tuple[tuple[int, int], ...]) -> None:
        """The shards' totals will jump, which the tuner must not take for news."""
        if ranges != self.plan.excluded:
            self.plan, self.tuner = replace(self.plan, excluded=ranges), Tuner()

    def _apply_window_setting(self, start_ms: int) -> None:
        self.tuner.news = True
        if (setting := self.window_setting) != "auto":
            self.plan = planning.with_window(self.plan, start_ms, setting)
