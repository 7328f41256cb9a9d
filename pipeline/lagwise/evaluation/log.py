"""One experiment's impressions in time order, each with its outcome."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from msgspec import structs

from lagwise.config.schema import MAX_ARMS, Experiment
from lagwise.errors import UsageError
from lagwise.join.transitions import Labelled
from lagwise.rows import Array, concatenate
from lagwise.statistics.base import Outcomes

MAX_MENU_BYTES = 2**30


@dataclass(frozen=True)
class Menus:
    """A set of arms for each impression. Few are distinct, so each is kept once."""

    masks: Array  # (sets, arms)
    codes: Array

    @classmethod
    def of(cls, sets: Iterable[tuple[str, ...] | None], arms: tuple[str, ...]) -> "Menus":
        """None stands for every arm."""
        known: dict[tuple[str, ...] | None, int] = {}
        codes = np.array([known.setdefault(each, len(known)) for each in sets], np.intp)
        if len(known) * len(arms) > MAX_MENU_BYTES:
            raise UsageError("the log has too many different eligible sets: evaluate a part of it")
        places = {arm: place for place, arm in enumerate(arms)}
        masks = np.zeros((len(known), len(arms)), bool)
        for mask, each in zip(masks, known, strict=True):
            mask[slice(None) if each is None else [places[a] for a in each if a in places]] = True
        return cls(masks, codes)

    def at(self, places: Array | slice) -> Array:
        return self.masks.take(self.codes[places], axis=0)

    def take(self, places: Array) -> "Menus":
        return Menus(self.masks, self.codes[places])


@dataclass(frozen=True)
class Log:
    experiment: Experiment
    outcomes: Outcomes  # `rows["arm"]` is a place in `arms`
    arms: tuple[str, ...]  # the experiment's, then any others that were logged
    eligible: Menus | None = None
    # The arms that the logging policy could have shown, where the log says so.
    possible: Menus | None = None
    # How many impressions each one stands for, in a log that was thinned.
    multiples: Array | None = None
    # Rows that could not be read, and the file, line and reason of the first few.
    invalid: int = 0
    rejects: Sequence[dict[str, Any]] = ()

    def __len__(self) -> int:
        return len(self.outcomes.rows)

    @classmethod
    def of(cls, experiment: Experiment, labelled: Iterable[Labelled]) -> "Log":
        """An experiment that lists no arms gets those that were logged."""
        pieces = list(labelled)
        logged = list(pieces[0].ledger.arms)
        arms = (*experiment.arms, *sorted(set(logged).difference(experiment.arms)))
        if len(arms) > MAX_ARMS:
            raise UsageError(f"the log has over {MAX_ARMS:,} arms: is `arm` mapped to an id?")
        columns = (
            concatenate([getattr(piece.outcomes, name) for piece in pieces])
            for name in Outcomes.__slots__
        )
        outcomes = Outcomes(*columns)
        outcomes = taken(outcomes, outcomes.rows["ts"].argsort(kind="stable"))
        place = {arm: code for code, arm in enumerate(arms)}
        outcomes.rows["arm"] = np.array([place[arm] for arm in logged])[outcomes.rows["arm"]]
        return cls(structs.replace(experiment, arms=experiment.arms or arms), outcomes, arms)

    def as_uniform(self) -> "Log":
        """On the user's word that impressions with no propensity were drawn with equal chances."""
        rows, menus = self.outcomes.rows.copy(), self.eligible
        choices = menus.masks.sum(axis=1).clip(1)[menus.codes] if menus else len(self.arms)
        rows["propensity"] = np.where(np.isnan(rows["propensity"]), 1 / choices, rows["propensity"])
        return replace(self, outcomes=replace(self.outcomes, rows=rows))

    def where(self, mask: Array) -> "Log":
        if mask.all():
            return self
        places = mask.nonzero()[0]
        return replace(
            self,
            outcomes=taken(self.outcomes, places),
            eligible=self.eligible and self.eligible.take(places),
            possible=self.possible and self.possible.take(places),
            multiples=None if self.multiples is None else self.multiples[places],
        )


def taken(outcomes: Outcomes, places: Array) -> Outcomes:
    return Outcomes(*(getattr(outcomes, name).take(places) for name in Outcomes.__slots__))
