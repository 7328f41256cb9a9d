"""From columns of events to a batch. Kafka, files and simulators all come through here, so this
is the one place where an event is found `invalid` for what it says."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from msgspec.structs import replace
from xxhash import xxh3_128_digest

from lagwise.config.schema import Kind, Source
from lagwise.plan import Plan
from lagwise.policies import policy_for
from lagwise.rows import (
    NO_ARM,
    OTHER_ARMS,
    Array,
    concatenate,
    hashes,
    records,
    select,
)
from lagwise.wire.batch import Batch, Impressions, Invalid, routes
from lagwise.wire.columns import Checker, Columns
from lagwise.wire.feedback import feedback_rows
from lagwise.wire.impressions import impression_rows

Excerpts = Callable[[int], bytes]
LONG_ID_BYTES = 65
INVALID_BYTES = 128  # about what an invalid event takes beside its excerpt


class BatchBuilder:
    """Gathers events under one plan. `take` hands them over and starts afresh."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.policies = {n: policy_for(e.model.experiment) for n, e in plan.experiments.items()}
        self._impressions: list[Impressions] = []
        self._feedback: list[Array] = []
        self._invalid: list[Invalid] = []

    @property
    def size_bytes(self) -> int:
        blocks = [*(block.rows for block in self._impressions), *self._feedback]
        invalid_bytes = sum(INVALID_BYTES + len(bad.excerpt) for bad in self._invalid)
        return sum(rows.nbytes for rows in blocks) + invalid_bytes

    def take(self, stamp_ms: int, sources: list[str], **rest: Any) -> Batch:
        feedback = concatenate(self._feedback) if self._feedback else None
        rest |= {
            "impressions": _merged(self._impressions),
            "feedback": feedback,
            "invalid": self._invalid,
        }
        self._impressions, self._feedback, self._invalid = [], [], []
        return Batch(stamp_ms, sources, **rest)

    def refuse(self, kind: Kind, reason: str, origin: int, excerpt: bytes = b"") -> None:
        """Adds a record that could not be read as an event at all."""
        self._invalid.append(Invalid(kind, reason, origin, origin % 2**32, excerpt))

    def add(
        self,
        kind: Kind,
        columns: Columns,
        origins: Array,
        source: Source,
        now_ms: int | None,
        excerpts: Excerpts = lambda place: b"",
    ) -> tuple[Array, Array]:
        """Adds events of one kind. Returns the origins and times of the valid ones."""
        if not len(origins):
            return origins, origins
        check = Checker(columns, len(origins))
        by_user = self.plan.join.key == "user"
        if kind == "impressions":
            names = check.texts("id")
        else:
            names = check.texts("impression_id", required=not by_user)
        common = {"key": hashes(names), "ts": check.times(source, now_ms)}
        if by_user:
            common["user"] = np.array(
                list(map(xxh3_128_digest, check.texts("user").tolist())), "S12"
            )
        if kind == "impressions":
            self._add_impressions(check, common | {"id": names}, origins)
        else:
            rows = feedback_rows(kind, check, common | {"target": names}, origins)
            if len(rows := select(rows, check.sound())):
                self._feedback.append(rows)
        if check.problems:
            route = routes(records(**common)).tolist()
            self._invalid += [
                Invalid(kind, reason, int(origins[place]), route[place], excerpts(place))
                for place, reason in sorted(check.problems.items())
            ]
        sound = check.sound()
        return select(origins, sound), select(common["ts"], sound)

    def _add_impressions(self, check: Checker, common: dict[str, Array], origins: Array) -> None:
        for name, places in self._by_experiment(check):
            whole = len(places) == check.count
            own = check if whole else check.subset(places)
            shared = common if whole else {field: c[places] for field, c in common.items()}
            arms, rows = impression_rows(
                self.plan.experiments[name], self.policies[name], own, shared
            )
            sound = own.sound()
            if not whole:
                found = {int(places[place]): why for place, why in own.problems.items()}
                check.problems = found | check.problems
                sound = check.sound()[places]
            if sound.any():
                generation = self.plan.experiments[name].model.generation
                kept = select(rows, sound), select(origins[places], sound)
                self._impressions.append(Impressions(name, generation, arms, *kept))

    def _by_experiment(self, check: Checker) -> Iterator[tuple[str, Array]]:
        known, default = self.plan.experiments, self.plan.default_experiment
        names, codes = check.labels("experiment", required=not default)
        names = [name or default for name in names]
        numbers = {name: number for number, name in enumerate(known)}
        groups = np.array([numbers.get(name, -1) for name in names]).take(codes)
        for place in (groups < 0).nonzero()[0].tolist():
            if place not in check.problems:
                name = names[codes[place]]
                check.problems[place] = f"unknown experiment {name!r}: add it to the config"
        for group, name in enumerate(known):
            if name in names:
                yield name, (groups == group).nonzero()[0]


def _merged(blocks: list[Impressions]) -> list[Impressions]:
    """One block for each experiment, and another for any much wider rows: a single long id would
    widen all the rest."""
    alike: dict[tuple[str, int], list[Impressions]] = {}
    for block in blocks:
        alike.setdefault((block.experiment, block.rows["id"].itemsize // LONG_ID_BYTES), []).append(
            block
        )
    merged = []
    for first, *others in alike.values():
        arms = {arm: code for code, arm in enumerate(first.arms)}
        for block in others:
            codes = [min(arms.setdefault(arm, len(arms)), NO_ARM - 1) for arm in block.arms]
            block.rows["arm"] = np.array([*codes, NO_ARM]).take(block.rows["arm"], mode="clip")
        if len(arms) >= NO_ARM:  # ids sent as arms: more than a ledger would tell apart anyway
            arms = dict.fromkeys([*list(arms)[: NO_ARM - 1], OTHER_ARMS], 0)
        rows = concatenate([block.rows for block in (first, *others)])
        origins = np.concatenate([block.origins for block in (first, *others)])
        merged.append(replace(first, arms=list(arms), rows=rows, origins=origins))
    return merged
