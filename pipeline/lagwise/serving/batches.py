"""Many decisions in one call, drawn as columns."""

import os
from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from lagwise.errors import UsageError
from lagwise.features import Context, Features
from lagwise.policies.choosing import bucket_of, draw
from lagwise.rows import Array, Bucket
from lagwise.serving.base import ID_BYTES
from lagwise.serving.checks import Id, each
from lagwise.serving.decisions import BUCKET_NAMES, Decision, Decisions, picker_of
from lagwise.serving.picking import ArmFeatures, Menu, Picker, read_context

MAX_COUNT = 10_000_000
# Requests scored at once, times arms and features: it bounds the memory that a policy takes.
SCORED_VALUES = 2_000_000


class Batches(Decisions):
    def choose_batch(
        self,
        experiment: str,
        count: int | None = None,
        *,
        contexts: Sequence[Context] | Array | None = None,
        users: Sequence[Id | None] | Array | None = None,
        eligible: Iterable[Id] | None = None,
        arm_features: ArmFeatures | None = None,
        log: bool = True,
    ) -> list[Decision]:
        """`count` decisions, or one for each of `contexts` and `users`. They share the rest."""
        served = self._served(experiment)
        picker, snapshot, count = picker_of(served), served.snapshot, _count(count, contexts, users)
        features = picker.policy.features
        menu = picker.menu(eligible)
        z = picker.arm_values(arm_features, menu)
        names: Iterable[Any] = repeat(None)
        if users is not None or self._needs_user:
            names = each(self._user, repeat(None, count) if users is None else users)
        x, logged = None, [None] * count
        if features.names and (contexts is not None or picker.policy.contextual):
            x, logged = _read_contexts(features, logged if contexts is None else contexts)
        buckets = np.full(count, Bucket.LEARNING)
        bucket_names: Iterable[str | None] = repeat(None)
        if snapshot.experiment.buckets:
            chances = self._rng.random(count).tolist()
            buckets[:] = list(map(bucket_of, repeat(snapshot), names, chances))
            bucket_names = [BUCKET_NAMES[bucket] for bucket in buckets.tolist()]
        places, propensities = self._draw(picker, buckets, x, menu, z)
        decisions = list(
            map(
                Decision,
                os.urandom(ID_BYTES * count).hex(" ", ID_BYTES).split(),
                np.array(picker.arms, object)[places].tolist(),
                propensities.tolist(),
                repeat(snapshot.version),
                repeat(snapshot.name),
                repeat(self._now_ms()),
                names,
                logged,
                repeat(menu.arms),
                bucket_names,
                repeat(None) if z is None else z[0, places].tolist(),
            )
        )
        if log:
            self._send_all("impressions", decisions)
        return decisions

    def _draw(
        self, picker: Picker, buckets: Array, x: Array | None, menu: Menu, z: Array | None
    ) -> tuple[Array, Array]:
        """Each request's place among the arms, and its propensity."""
        places, propensities = np.empty(len(buckets), np.intp), np.empty(len(buckets))
        policy = picker.policy
        step = 1 + SCORED_VALUES // (
            len(picker.arms) * policy.features.width * policy.arm_features.width
        )
        for bucket in Bucket:
            rows = (buckets == bucket).nonzero()[0]
            if x is not None and policy.contextual:
                for start in range(0, len(rows), step):
                    some = rows[start : start + step]
                    requests = picker.requests(x[some], menu, z)
                    distribution = picker.chooser.distribution(requests, bucket)
                    places[some], propensities[some] = draw(distribution, self._rng)
            elif len(rows):
                chances = np.array(picker.odds(None, menu, z, bucket)[0])
                places[rows] = self._rng.choice(len(chances), len(rows), p=chances / chances.sum())
                propensities[rows] = chances[places[rows]]
        return places, propensities


def _read_contexts(features: Features, given: Sequence[Any] | Array) -> tuple[Array, list[Any]]:
    """The stored values, and the copies to log."""
    if (numbers := features.numbers(given)) is None:
        read = each(lambda context: read_context(features, context), given)
        return np.array([values for values, _ in read], np.float32), [copy for _, copy in read]
    copies = numbers.tolist()
    if isinstance(next(iter(given)), dict):
        copies = list(map(dict, map(zip, repeat(features.names), copies)))
    return numbers.astype(np.float32), copies


def _count(count: int | None, *columns: Sequence[Any] | Array | None) -> int:
    sizes = {len(column) for column in columns if column is not None}
    if len(sizes := sizes if count is None else sizes | {count}) != 1:
        raise UsageError("pass `count`, `contexts` or `users`; those passed must agree in number")
    if not isinstance(size := sizes.pop(), int | np.integer) or not 0 <= size <= MAX_COUNT:
        raise UsageError(f"a batch takes 0 to {MAX_COUNT:,} decisions, not {size!r:.40}")
    return int(size)
