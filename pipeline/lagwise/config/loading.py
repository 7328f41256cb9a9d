"""Reads `lagwise.toml`, applies the environment, and checks what no single key can show."""

import math
import os
import tomllib
from collections import Counter
from pathlib import Path
from typing import Any

from msgspec import msgpack
from msgspec.structs import astuple, replace

from lagwise.config.schema import (
    KINDS,
    MAX_EXPERIMENTS_BYTES,
    MAX_FEATURES,
    MAX_TEXT_BYTES,
    Config,
    Experiment,
)
from lagwise.config.sections import build
from lagwise.config.security import SECRET_VARIABLES, check_security, refuse_secrets
from lagwise.errors import UsageError
from lagwise.policies import policy_for
from lagwise.wire.mapping import FEATURE, check_source

ENVIRONMENT_PREFIX = "LAGWISE_"


def load_config(path: str | os.PathLike[str]) -> Config:
    try:
        table = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(
            f"cannot read {path}: {error.strerror}. Create it, or name another with --config"
        ) from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"{path} is not TOML in UTF-8: {error}") from None
    _override(table)
    try:
        return config_from(table)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def config_from(table: dict[str, Any]) -> Config:
    """A checked config from a table shaped like the file."""
    refuse_secrets(table.get("kafka"))
    config = build(Config, table)
    check_security(config.kafka)
    experiments = {}
    for name, experiment in config.experiments.items():
        try:
            experiments[name] = _complete(experiment)
        except UsageError as error:
            raise UsageError(f"experiments.{name}: {error}") from None
    if len(msgpack.encode(experiments)) > MAX_EXPERIMENTS_BYTES:
        raise UsageError(
            f"the experiments' settings take over {MAX_EXPERIMENTS_BYTES:,} bytes: "
            "use shorter arm names, or split them between deployments"
        )
    config = replace(config, experiments=experiments)
    for kind in KINDS:
        check_source(
            kind, config.source(kind), added_fields(config) if config.source(kind).fields else ()
        )
    return config


def require_experiments(config: Config) -> None:
    """A client can do without, as snapshots bring theirs."""
    if not config.experiments:
        raise UsageError("the config has no experiment: add a table such as [experiments.home]")


def added_fields(config: Config) -> list[str]:
    """What the experiments add to an impression: each feature, and what their policies log."""
    experiments = config.experiments.values()
    features = [FEATURE + name for each in experiments for name in each.features]
    return features + [field for each in experiments for field in policy_for(each).logged]


def _override(table: dict[str, Any]) -> None:
    """LAGWISE_KAFKA__BROKERS sets `brokers` in `[kafka]`."""
    for variable, value in os.environ.items():
        if variable in SECRET_VARIABLES.values():
            continue
        *sections, key = variable.removeprefix(ENVIRONMENT_PREFIX).lower().split("__")
        if variable.startswith(ENVIRONMENT_PREFIX) and (sections or key in ("name", "data_dir")):
            inner = table
            for section in sections:
                spelled = next((name for name in inner if name.lower() == section), section)
                inner = inner.setdefault(spelled, {})
                if not isinstance(inner, dict):
                    raise UsageError(f"{variable}: {section} is a value, not a table")
            inner[key] = value


def _complete(experiment: Experiment) -> Experiment:
    if not experiment.horizon_ms:
        if experiment.window_ms == "auto":
            raise UsageError('window = "auto" needs a horizon: the longest delay worth seeing')
        experiment = replace(experiment, horizon_ms=4 * experiment.window_ms)
    _check_times(experiment)
    _check_names(experiment)
    if experiment.buckets and not math.isclose(sum(astuple(experiment.buckets)), 1):
        raise UsageError("the shares in buckets must add up to 1")
    low, high = experiment.reward_range or (0, 1)
    if not 0 < high - low < math.inf:
        raise UsageError("reward_range must be a lower and a higher number, as in [0, 100]")
    policy = policy_for(experiment)
    if len(experiment.arms) > (most := policy.most_arms()):
        raise UsageError(f"this many features allow {most} arms: drop some features or categories")
    policy.admit()
    return experiment


def _check_times(experiment: Experiment) -> None:
    longest_ms = experiment.max_window_ms or experiment.horizon_ms
    if experiment.window_ms != "auto" and not 0 < experiment.window_ms <= experiment.horizon_ms:
        raise UsageError("the window must be above 0 and no longer than the horizon")
    if not 0 < experiment.min_window_ms <= longest_ms <= experiment.horizon_ms:
        raise UsageError("min_window, max_window and horizon must be above 0 and in that order")


def _check_names(experiment: Experiment) -> None:
    lists = {"arms": experiment.arms, "features": experiment.features} | experiment.categories
    for key, names in lists.items():
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise UsageError(f"{key} lists {repeated[0]!r} twice")
        if not all(0 < len(name.encode()) <= MAX_TEXT_BYTES for name in names):
            raise UsageError(f"each name in {key} must take 1 to {MAX_TEXT_BYTES} bytes")
    if strangers := sorted(experiment.categories.keys() - experiment.features):
        raise UsageError(f"categories names {strangers[0]!r}: add it to features")
    if isinstance(fixed := experiment.arm_features, dict) and fixed:
        if missing := [arm for arm in experiment.arms if arm not in fixed]:
            raise UsageError(f"arm_features has no values for arm {missing[0]!r}")
        if len({len(values) for values in fixed.values()}) > 1:
            raise UsageError("arm_features must give every arm the same number of values")
    if len(next(iter(fixed.values()), ()) if isinstance(fixed, dict) else fixed) > MAX_FEATURES:
        raise UsageError(f"arm_features may have at most {MAX_FEATURES} values for an arm")
