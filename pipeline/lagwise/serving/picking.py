"""Turns callers' arguments into draws from one snapshot, remembering what requests share."""

from collections.abc import Iterable, Mapping
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from lagwise.errors import UsageError
from lagwise.features import Context, Features
from lagwise.policies.base import Policy, Requests, Shortcut
from lagwise.policies.choosing import Chooser, Snapshot
from lagwise.rows import Array, Bucket
from lagwise.serving.checks import Id, text

# Eligible sets remembered for a snapshot, times its arms.
CACHED_CHANCES = 100_000

_LEARNING = Bucket.LEARNING

ArmFeatures = Mapping[Any, Context]
Eligible = tuple[str | int, ...] | None
# Each arm's chance, and their running sum. Lists, as one draw is quicker without numpy.
Odds = tuple[list[float], list[float]]


class Menu(NamedTuple):
    """An eligible set. Both fields are None when every arm is allowed."""

    arms: tuple[str, ...] | None
    mask: Array | None  # (1, arms)


EVERY_ARM = Menu(None, None)


class Reader:
    """Reads eligible sets and arm features, for any kind of policy."""

    def __init__(self, snapshot: Snapshot, policy: Policy[Any]) -> None:
        self.policy = policy
        self.arms = snapshot.experiment.arms
        self._places = {arm: place for place, arm in enumerate(self.arms)}
        self._no_context = np.zeros((1, len(self.policy.features.names)), np.float32)
        fixed = snapshot.experiment.arm_features
        self._fixed = fixed if isinstance(fixed, dict) else {}
        self._z = np.zeros((1, len(self.arms), len(self.policy.arm_features.names)), np.float32)
        if self._fixed:
            self._z[0] = [self._fixed[arm] for arm in self.arms]
        # Not `lru_cache`: its reference to `self` would keep old snapshots in memory.
        self._menus: dict[Eligible, Menu] = {}

    def menu(self, arms: Iterable[Id] | None) -> Menu:
        if arms is None:
            return EVERY_ARM
        try:
            if isinstance(arms, str | bytes):
                raise TypeError
            menu = self._menus.get(eligible := tuple(arms))
        except TypeError:
            raise UsageError("`eligible` must be a list of arms") from None
        if menu is None:
            menu = self._menu(eligible)
            if len(eligible) <= len(self.arms):
                self._remember(self._menus, eligible, menu)
        return menu

    def requests(self, x: Array | None, menu: Menu, z: Array | None) -> Requests:
        """Rows that share an eligible set and arm features."""
        x = self._no_context if x is None else x
        z = self._z if z is None and self._z.size else z
        mask = menu.mask
        if len(x) > 1:
            mask, z = (a if a is None else a.repeat(len(x), axis=0) for a in (mask, z))
        return Requests(x, mask, z)

    def arm_values(self, given: ArmFeatures | None, menu: Menu) -> Array | None:
        """(1, arms, arm features), or None where the config's values stand."""
        features = self.policy.arm_features
        if not features.names or (given is None and (self._fixed or not self.policy.contextual)):
            return None
        if not isinstance(given, Mapping):
            raise UsageError("pass `arm_features`: a map from each eligible arm to its values")
        by_arm: dict[str, Any] = self._fixed | {str(arm): values for arm, values in given.items()}
        arms = menu.arms or self.arms
        if missing := next((arm for arm in arms if arm not in by_arm), None):
            raise UsageError(f"`arm_features` lacks {missing!r}: add it, or narrow `eligible`")
        z = self._z.copy()
        z[0, [self._places[arm] for arm in arms]] = features.encode([by_arm[arm] for arm in arms])
        return z

    def _remember(self, cache: dict[Any, Any], key: object, value: object) -> None:
        if len(cache) * (50 + len(self.arms)) > CACHED_CHANCES:
            cache.clear()
        cache[key] = value

    def _menu(self, eligible: tuple[str | int, ...]) -> Menu:
        """Arms that the snapshot lacks are passed over: a caller may hear of a new one first."""
        names = dict.fromkeys(text("eligible", arm) for arm in eligible)
        if not (arms := tuple(arm for arm in names if arm in self._places)):
            raise UsageError(
                f"`eligible` names none of the arms: choose from {', '.join(self.arms[:30])}"
            )
        mask = np.zeros((1, len(self.arms)), bool)
        mask[0, [self._places[arm] for arm in arms]] = True
        return Menu(arms, mask)


class Picker(Reader):
    def __init__(self, snapshot: Snapshot) -> None:
        self.chooser = Chooser(snapshot)
        super().__init__(snapshot, self.chooser.policy)
        self._known_odds: dict[tuple[Eligible, Bucket], Odds] = {}
        self._shortcut = (
            self.chooser.policy.shortcut(snapshot.parameters) if snapshot.version else None
        )
        self._zeros = [0.0] * len(self.policy.features.names)
        self._odds_by_favourite: dict[tuple[Eligible, int], Odds] = {}

    def odds(self, values: list[float] | None, menu: Menu, z: Array | None, bucket: Bucket) -> Odds:
        """For one request."""
        if self._shortcut and bucket is _LEARNING:
            favourite = self._shortcut.favourite(values or self._zeros, menu.mask)
            if favourite is not None:
                known = self._odds_by_favourite.get((menu.arms, favourite))
                return known or self._favourite_odds(self._shortcut, favourite, menu)
        if self.policy.contextual:
            x = None if values is None else np.array([values], np.float32)
            return self._odds(self.requests(x, menu, z), bucket)
        if (odds := self._known_odds.get((menu.arms, bucket))) is None:
            odds = self._odds(self.requests(None, menu, None), bucket)
            self._remember(self._known_odds, (menu.arms, bucket), odds)
        return odds

    def _favourite_odds(self, shortcut: Shortcut, favourite: int, menu: Menu) -> Odds:
        requests = self.requests(None, menu, None)
        [chances] = self.chooser.explored(
            shortcut.probabilities(favourite, requests), requests
        ).tolist()
        odds = chances, list(accumulate(chances))
        self._remember(self._odds_by_favourite, (menu.arms, favourite), odds)
        return odds

    def _odds(self, requests: Requests, bucket: Bucket) -> Odds:
        [chances] = self.chooser.distribution(requests, bucket).tolist()
        return chances, list(accumulate(chances))


def read_context(features: Features, context: Context | None) -> tuple[list[float], Any]:
    """The stored values, and a copy to log that holds the features and nothing else."""
    if context is None:
        raise UsageError(f"pass a `context` with {', '.join(features.names)}")
    values = raw = features.values(context)
    named: Any = context if hasattr(context, "keys") else None
    if features.codes:
        given: Any = context if named is None else list(map(named.get, features.names))
        raw = values.copy()
        for place in features.codes:
            raw[place] = _category(given[place])
    return values, raw if named is None else dict(zip(features.names, raw, strict=True))


def _category(value: object) -> Any:
    return value if value is None or type(value) in (str, bool) else str(value)
