"""Contexts: from what events carry, to stored values, to the vectors that linear models see."""

from collections.abc import Mapping, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np

from lagwise.config.schema import Experiment
from lagwise.errors import UsageError
from lagwise.rows import Array, number_column

# Beyond this, one event's square drowns everything else that an arm has learnt.
MAX_MAGNITUDE = 1e9
_NUMBERS = (float, int, np.floating, np.integer)
_LISTS = (list, tuple, np.ndarray)

Context = Sequence[Any] | Mapping[str, Any]


class Features:
    """One value is stored per feature. A category is stored as its position; "other" comes last.

    >>> features = Features(["age", "device"], {"device": ["ios", "web"]})
    >>> features.design(features.encode([{"age": 0.5, "device": "web"}]))
    array([[1. , 0.5, 0. , 1. , 0. ]])
    """

    def __init__(self, names: Sequence[str], categories: Mapping[str, Sequence[str]]) -> None:
        self.names = tuple(names)
        self.codes = {
            position: {value: code for code, value in enumerate(categories[name])}
            for position, name in enumerate(names)
            if name in categories
        }
        self.numeric = [position for position in range(len(names)) if position not in self.codes]
        self.width = 1 + len(self.numeric) + sum(len(codes) + 1 for codes in self.codes.values())

    @classmethod
    def of_users(cls, experiment: Experiment) -> "Features":
        return cls(experiment.features, experiment.categories)

    @classmethod
    def of_arms(cls, experiment: Experiment) -> "Features":
        names = experiment.arm_features
        if isinstance(names, dict):
            names = tuple(map(str, range(len(next(iter(names.values()), ())))))
        return cls(names, {})

    def values(self, context: Context) -> list[float]:
        """One context's stored values. Raises `UsageError` if it does not fit."""
        given: list[Any]
        if isinstance(context, _LISTS):
            given = context.tolist() if isinstance(context, np.ndarray) else list(context)
        elif isinstance(context, Mapping):
            given = list(map(context.get, self.names))
        else:
            raise UsageError("the context must be a list of values or a map by feature name")
        if len(given) != len(self.names):
            raise UsageError(
                f"the context has {len(given)} values, but there are {len(self.names)} features"
            )
        for position, codes in self.codes.items():
            given[position] = codes.get(str(given[position]), len(codes))
        for name, value in zip(self.names, given, strict=True):
            if not isinstance(value, _NUMBERS) or not -MAX_MAGNITUDE <= value <= MAX_MAGNITUDE:
                found = "missing" if value is None else f"{value!r:.40}"
                raise UsageError(f"feature {name!r} is {found}: send a number within ±1e9")
        return given

    def encode(self, contexts: Sequence[Context] | Array) -> Array:
        """The stored values of many contexts. Raises `UsageError` if any does not fit."""
        if (x := self.numbers(contexts)) is None:
            x = np.array([self.values(context) for context in contexts])
        return x.astype(np.float32, copy=False).reshape(len(contexts), len(self.names))

    def numbers(self, contexts: Sequence[Any] | Array) -> Array | None:
        """The common case, with no Python loop: all contexts alike and sound, and no categories."""
        if (x := self._matrix(contexts)) is None:
            return None
        return x if -MAX_MAGNITUDE <= float(x.min()) <= float(x.max()) <= MAX_MAGNITUDE else None

    def _matrix(self, contexts: Any) -> Array | None:
        count, width = len(contexts), len(self.names)
        if self.codes or not count or not width:
            return None
        if isinstance(contexts, np.ndarray) and contexts.dtype.kind in "fiub":
            return contexts if contexts.shape == (count, width) else None
        try:
            if isinstance(contexts, np.ndarray) and contexts.dtype.names:
                return np.array([contexts[name] for name in self.names], np.float64).T
            shapes = set(map(type, contexts))
            if shapes == {dict} and width > 1:
                contexts = map(itemgetter(*self.names), contexts)
            elif shapes != {list} or set(map(len, contexts)) != {width}:
                return None
            return number_column(list(chain.from_iterable(contexts))).reshape(count, width)
        except (KeyError, TypeError, ValueError, OverflowError):
            return None

    def design(self, x: Array) -> Array:
        """A constant 1, then the numeric features, then each category one-hot."""
        vectors = np.zeros((len(x), self.width))
        vectors[:, 0] = 1
        column = 1 + len(self.numeric)
        vectors[:, 1:column] = x[:, self.numeric] if self.codes else x
        for position, codes in self.codes.items():
            vectors[np.arange(len(x)), column + x[:, position].astype(np.intp)] = 1
            column += len(codes) + 1
        return vectors
