"""Labelled impressions as named columns, for `NAME.outcomes` and for `--outcomes`."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from lagwise.config.schema import Experiment
from lagwise.features import Features
from lagwise.join.transitions import Labelled
from lagwise.policies import policy_for
from lagwise.rows import MICROS, Array, Bucket
from lagwise.wire.mapping import FEATURE

OTHER = "other"
ROWS_AT_ONCE = 2048  # as Python objects
ARM_FEATURE = "arm_features."
# The type of each column that every experiment has.
COLUMNS: dict[str, type] = {
    "id": str,
    "ts": int,
    "experiment": str,
    "arm": str,
    "propensity": float,
    "version": int,
    "bucket": str,
    "window_ms": int,
    "open": bool,
    "converted": bool,
    "reward": float,
    "delay_ms": int,
    "late": int,
    "abandoned": bool,
    "cost": float,
}


def outcome_types(experiments: Iterable[Experiment]) -> dict[str, type]:
    """Every column that these experiments have between them."""
    types = dict(COLUMNS)
    for experiment in experiments:
        policy = policy_for(experiment)
        for name in experiment.features:
            text = name in experiment.categories or types.get(FEATURE + name) is str
            types[FEATURE + name] = str if text else float
        types |= {ARM_FEATURE + name: float for name in policy.arm_features.names}
        for field, (dtype, _) in policy.logged.items():
            types[field] = float if np.dtype(dtype).kind == "f" else int
    return types


def outcome_columns(labelled: Labelled) -> dict[str, list[Any]]:
    """A row for each arm shown, in plain values. None is unknown, or no conversion."""
    ledger, outcomes, rows = labelled.ledger, labelled.outcomes, labelled.outcomes.rows
    policy = policy_for(ledger.plan.model.experiment)
    columns = {
        "id": _texts(rows["id"]),
        "ts": rows["ts"].tolist(),
        "experiment": [ledger.name] * len(rows),
        "arm": _named(list(ledger.arms), rows["arm"]).tolist(),
        "propensity": _unless(np.isnan(rows["propensity"]), _as_written(rows["propensity"])),
        "version": rows["version"].tolist(),
        "bucket": _named([bucket.name.lower() for bucket in Bucket], rows["bucket"]).tolist(),
        "window_ms": (rows["due"] - rows["ts"]).tolist(),
        "open": (~outcomes.closed).tolist(),
        "converted": outcomes.converted.tolist(),
        "reward": outcomes.reward.tolist(),
        "delay_ms": _unless(outcomes.delay_ms < 0, outcomes.delay_ms),
        "late": outcomes.late.tolist(),
        "abandoned": outcomes.abandoned.tolist(),
        "cost": (outcomes.cost_micros / MICROS).tolist(),
    }
    columns |= _features(FEATURE, policy.features, rows["x"], rows["blind"])
    columns |= _features(ARM_FEATURE, policy.arm_features, rows["z"], rows["blind"])
    for field in policy.logged:
        columns[field] = _unless(np.isnan(rows[field]), _as_written(rows[field]))
    return columns


def outcome_rows(labelled: Labelled) -> list[dict[str, Any]]:
    columns = outcome_columns(labelled)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def outcome_records(labelled: Labelled) -> list[tuple[bytes, bytes]]:
    """Keys and JSON. A revised outcome has the key of the one that it replaces."""
    records: list[tuple[bytes, bytes]] = []
    places = np.arange(len(labelled.outcomes.rows)) // ROWS_AT_ONCE
    for place in np.unique(places):
        columns = outcome_columns(
            replace(labelled, outcomes=labelled.outcomes.where(places == place))
        )
        keys = columns["id"]
        if "place" in (labelled.outcomes.rows.dtype.names or ()):  # a slate has a row for each arm
            keys = list(map("{}/{}".format, keys, columns["arm"]))
        records += zip(map(str.encode, keys), _json_objects(columns), strict=True)
    return records


def _json_objects(columns: dict[str, list[Any]]) -> list[bytes]:
    """By way of structs, which are twice as quick as dicts but take no key that needs escapes."""
    keys = [
        name if name.isprintable() and not {*name} & {*'"\\'} else f"#{n}"
        for n, name in enumerate(columns)
    ]
    lines = msgspec.json.Encoder().encode_lines(map(_struct(tuple(keys)), *columns.values()))
    for key, name in zip(keys, columns, strict=True):
        if key != name:
            lines = lines.replace(b',"%b":' % key.encode(), b",%b:" % msgspec.json.encode(name))
    return lines.splitlines()


@lru_cache(maxsize=256)
def _struct(keys: tuple[str, ...]) -> type[msgspec.Struct]:
    fields = {f"field_{place}": key for place, key in enumerate(keys)}
    return msgspec.defstruct("Outcome", list(fields), rename=fields, gc=False)


def _features(prefix: str, features: Features, x: Array, blind: Array) -> dict[str, list[Any]]:
    return {
        prefix + name: _unless(
            blind,
            _named([*features.codes[place], OTHER], x[:, place].astype(np.intp))
            if place in features.codes
            else _as_written(x[:, place]),
        )
        for place, name in enumerate(features.names)
    }


def _texts(column: Array) -> list[str]:
    return list(map(bytes.decode, column.tolist()))


def _named(names: list[str], codes: Array) -> Array:
    return np.array(names, object).take(codes)


def _unless(missing: Array, values: Array) -> list[Any]:
    plain: list[Any] = (
        np.where(missing, np.array(None), values) if missing.any() else values
    ).tolist()
    return plain


def _as_written(column: Array) -> Array:
    """A stored 0.1 comes back as 0.1, not 0.10000000149, wherever seven digits give it exactly."""
    if column.dtype != np.float32:
        return column
    wide = column.astype(np.float64)
    with np.errstate(all="ignore"):
        scale = 10 ** (6 - np.floor(np.log10(np.abs(wide))))
        short = np.rint(wide * scale) / scale
    return np.where(short.astype(np.float32) == column, short, wide)
