"""What a user asks to have read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from glob import glob
from pathlib import Path

from lagwise.config.schema import KINDS, Config, Kind
from lagwise.errors import UsageError
from lagwise.wire.scalars import NS_PER_UNIT

MAX_FILES = 10_000


@dataclass(frozen=True)
class Request:
    """Each kind's files are a path, a folder or a pattern such as `logs/*.csv`."""

    impressions: str
    conversions: str | None = None
    payouts: str | None = None
    config: Config | None = None
    maps: Sequence[str] = ()  # as `--map` takes them: "id=request_id,conversions.ts=paid_at"
    filters: Sequence[str] = ()  # as `--where` takes them: "type=view,conversions.type=order"
    time_unit: str | None = None
    time_format: str | None = None
    decimal: str | None = None  # "." or ","
    as_of_ms: int | None = None
    window_ms: int | None = None
    horizon_ms: int | None = None
    key: str | None = None
    # With no config: columns, or patterns of them, to read as features. "context" takes the
    # features from that column, if there is one. Text makes a category.
    features: Sequence[str] = ()
    # Keeps fields that the join ignores, and gives a row with no id one that no other file has.
    for_kafka: bool = False
    # Also reads impressions' `eligible`, which the join has no use for.
    eligible: bool = False

    def __post_init__(self) -> None:
        for option, given, known in (
            ("--time-unit", self.time_unit, NS_PER_UNIT),
            ("--decimal", self.decimal, (".", ",")),
            ("--key", self.key, ("impression", "user")),
        ):
            if given is not None and given not in known:
                raise UsageError(f"{option} must be one of {', '.join(map(repr, known))}")

    def paths(self, kind: Kind) -> list[Path]:
        pattern: str | None = getattr(self, kind)
        if pattern is None:
            return []
        if "://" in pattern:
            raise UsageError(f"{kind}: only local files are read, so download the file first")
        path = Path(pattern).expanduser()
        if path.is_dir():
            found = [p for p in path.rglob("*") if _is_data(p.relative_to(path)) and p.is_file()]
        elif path.exists():
            return [path]
        else:
            found = [p for p in map(Path, glob(str(path), recursive=True)) if p.is_file()]  # noqa: PTH207
        if not found:
            raise UsageError(f"there is no file at {pattern}")
        if len(found) > MAX_FILES:
            raise UsageError(f"{pattern} names over {MAX_FILES:,} files: merge some of them")
        return sorted(found)

    def mapped(self, kind: Kind) -> Mapping[str, str]:
        """A field mapped to "" is not read."""
        return {name: columns[-1] for name, columns in _pairs("--map", self.maps, kind).items()}

    def filtered(self, kind: Kind) -> Mapping[str, list[str]]:
        return _pairs("--where", self.filters, kind)


def _is_data(path: Path) -> bool:
    """Spark and Hive leave markers such as `_SUCCESS` beside the data."""
    return not any(part.startswith((".", "_")) for part in path.parts)


def _pairs(option: str, texts: Sequence[str], wanted: Kind) -> dict[str, list[str]]:
    pairs: dict[str, list[str]] = {}
    for entry in filter(str.strip, ",".join(texts).split(",")):
        name, equals, value = (part.strip() for part in entry.partition("="))
        if not name or not equals:
            raise UsageError(f"{option} takes NAME=VALUE pairs between commas, not {entry!r}")
        prefix, _, rest = name.partition(".")
        kind, name = (prefix, rest) if rest and prefix in KINDS else ("impressions", name)
        if kind == wanted:
            pairs.setdefault(name, []).append(value)
    return pairs
