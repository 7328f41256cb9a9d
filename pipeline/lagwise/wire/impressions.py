"""Impressions, from checked columns to the rows that a ledger stores."""

import math
from itertools import chain
from typing import Any

import numpy as np

from lagwise.errors import UsageError
from lagwise.features import MAX_MAGNITUDE, Features
from lagwise.plan import ExperimentPlan
from lagwise.policies.base import Policy
from lagwise.rows import (
    NO_ARM,
    Array,
    Bucket,
    integer_type,
    records,
)
from lagwise.wire.columns import Checker
from lagwise.wire.scalars import as_text

BUCKETS = {"": Bucket.LEARNING} | {bucket.name.lower(): bucket for bucket in Bucket}


def impression_rows(
    plan: ExperimentPlan, policy: Policy[Any], check: Checker, common: dict[str, Array]
) -> tuple[list[str], Array]:
    """The arms that the rows point into, and a row for each event, valid or not."""
    arms, codes = _arms(check, policy.slate_size)
    propensity = check.numbers("propensity", math.nan, limit=1 + 1e-6)
    check.refuse(propensity <= 0, "`propensity` must be above 0; leave it out if it is unknown")
    versions = check.numbers("version", 0, limit=2**62)
    x, no_context = _vectors(check, "context", policy.features, plan.former_features)
    z, no_arm_features = _arm_vectors(check, plan, policy.arm_features, arms, codes)
    logged = {
        field: _logged(check, field, *how, arms, codes) for field, how in policy.logged.items()
    }
    return arms, records(
        **common,
        due=common["ts"],  # the shard adds the window
        arm=codes,
        propensity=propensity.astype(np.float32),
        version=versions.astype(integer_type(versions)),
        bucket=check.choice("bucket", BUCKETS),
        blind=no_context | no_arm_features,
        x=x,
        z=z,
        **logged,
    )


def _arms(check: Checker, slate_size: int | None) -> tuple[list[str], Array]:
    if slate_size is None:
        arms, codes = check.labels("arm")
        check.refuse(codes >= NO_ARM, "too many different arms: is `arm` mapped to an id?")
        return arms, codes.astype(np.uint16)

    def read(slate: Any) -> list[str]:
        if not isinstance(slate, list | tuple) or not 0 < len(slate) <= slate_size:
            raise ValueError(f"`slate` must be a list of 1 to {slate_size} arms")
        names = [as_text("slate", arm).decode() for arm in slate]
        if len(set(names)) < len(names):
            raise ValueError("`slate` names an arm twice")
        return names + [""] * (slate_size - len(names))

    # Policies draw from a few slates, so each is checked once.
    known: dict[str, list[str]] = {}
    slates = check.each(
        check.values("slate"),
        lambda s: known.get(repr(s)) or known.setdefault(repr(s), read(s)),
        [""] * slate_size,
    )
    arms = [arm for arm in dict.fromkeys(chain.from_iterable(known.values())) if arm][:NO_ARM]
    code = {arm: place for place, arm in enumerate(arms)}
    flat = [code.get(arm, NO_ARM) for arm in chain.from_iterable(slates)]
    return arms, np.array(flat, np.uint16).reshape(check.count, slate_size)


def _vectors(
    check: Checker, field: str, features: Features, former: tuple[tuple[str, ...], ...] = ()
) -> tuple[Array, Array]:
    """Stored values, and which events came without usable ones."""
    width = len(features.names)
    column = check.columns.get(field) if width else None
    if column is None:
        return np.zeros((check.count, width), np.float32), np.full(check.count, width > 0)
    try:
        return features.encode(column), np.zeros(check.count, bool)
    except (UsageError, RecursionError):
        pass

    def read(context: Any) -> list[float]:
        try:
            return [math.nan] * width if context is None else features.values(context)
        except UsageError:
            if not _fits(context, features.names) and any(_fits(context, old) for old in former):
                return [math.nan] * width
            raise

    x = np.array(check.each(check.values(field), read, [0] * width), np.float32)
    return np.nan_to_num(x), np.isnan(x[:, 0])


def _fits(context: Any, names: tuple[str, ...]) -> bool:
    if isinstance(context, dict):
        return context.keys() >= set(names)
    return isinstance(context, list) and len(context) == len(names)


def _arm_vectors(
    check: Checker, plan: ExperimentPlan, features: Features, arms: list[str], codes: Array
) -> tuple[Array, Array]:
    """The shown arm's features: as logged, or else the config's."""
    z, missing = _vectors(check, "arm_features", features)
    fixed = plan.model.experiment.arm_features
    if isinstance(fixed, dict) and fixed and codes.ndim == 1:
        unknown = (math.nan,) * z.shape[1]
        table = np.array([fixed.get(arm, unknown) for arm in arms], np.float32)
        z = np.where(missing[:, None], table[codes], z)
        return np.nan_to_num(z), np.isnan(z[:, 0])
    return z, missing


def _logged(
    check: Checker, field: str, kind: str, missing: float, arms: list[str], codes: Array
) -> Array:
    """One of the extra fields that a policy reads."""
    if kind == "own arm":
        names, places = check.labels(field, required=False)
        code = {arm: place for place, arm in enumerate(arms)}
        return np.asarray(np.array([code.get(name, -1) for name in names])[places] == codes)
    values, dtype = check.numbers(field, missing, MAX_MAGNITUDE), np.dtype(kind)
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        wrong = (values < low) | (values > high) | (values % 1 != 0)
        check.refuse(wrong, f"`{field}` must be a whole number from {low} to {high}")
        values = values.clip(low, high)
    return values.astype(dtype)
