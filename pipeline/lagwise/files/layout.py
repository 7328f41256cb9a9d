"""Which column of a file holds which field."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from lagwise.config.loading import added_fields
from lagwise.config.schema import MAX_FEATURES, Config, Kind
from lagwise.config.sections import suggest
from lagwise.errors import UsageError
from lagwise.files.database import Database
from lagwise.files.delimited import Delimited
from lagwise.files.request import Request
from lagwise.files.structured import JsonLines, Parquet
from lagwise.files.tables import Place, Shape, Table, unpack
from lagwise.policies import policy_for
from lagwise.wire.mapping import FEATURE, FIELDS, REQUIRED, check_field, choices

SHAPES: dict[str, Shape] = {
    **dict.fromkeys(("ts", "converted_at"), "time"),
    **dict.fromkeys(("propensity", "version", "value", "amount", "reward"), "number"),
    **dict.fromkeys(("context", "slate", "arm_features", "eligible"), "json"),
}


class Layout:
    """What is looked for in the files of one kind."""

    def __init__(self, request: Request, kind: Kind) -> None:
        self.request, self.kind = request, kind
        self.config = config = request.config or Config()
        self.source = config.source(kind)
        self.by_user = (request.key or config.join.key) == "user"
        self.mapped = request.mapped(kind)
        free = () if request.config else [name for name in self.mapped if name.startswith(FEATURE)]
        for field, path in self.mapped.items():
            try:
                check_field(kind, field, path or field, [*added_fields(config), *free])
            except UsageError as error:
                raise UsageError(f"--map: {error}") from None
        if self.mapped and not getattr(request, kind):
            single = ", or map `converted_at` or `reward`" * (kind == "conversions")
            raise UsageError(f"--map names fields of {kind}: give a file of them{single}")
        self.shapes: dict[str, Shape] = {f: SHAPES.get(f, "text") for f in self._own_fields()}
        if kind == "impressions":
            self.shapes |= dict(self._experiment_fields()) | dict.fromkeys(free, "feature")

    def open(self, database: Database, path: Path, copy: Path) -> Table | None:
        """None for a file with nothing in it."""
        start = unpack(path, copy).removeprefix(b"\xef\xbb\xbf").lstrip()
        if not start and copy.stat().st_size < 4096:
            return None
        if start.startswith(b"PAR1"):
            return Parquet(database, str(path), copy)
        if start.startswith((b"{", b"[")) or {".jsonl", ".ndjson"}.intersection(path.suffixes):
            return JsonLines(database, str(path), copy)
        expected = [*self.shapes, *self.source.fields.values(), *self.mapped.values()]
        return Delimited(database, str(path), copy, list(filter(None, expected)))

    def places(self, table: Table) -> dict[str, Place]:
        places = self._chosen_features(table)
        for field in self.shapes:
            if field not in places and (place := self._place(table, field)):
                places[field] = place
        if self.request.features and not self.request.config:
            self.shapes |= {f: "feature" for f in places if f not in self.shapes}
        return places

    def filters(self, table: Table) -> list[tuple[Place, list[str]]]:
        """An export that lacks a column of the config's `where` has been filtered already."""
        filters = []
        for name, wanted in self.source.where.items():
            if place := table.find(name):
                texts = [str(c).lower() if isinstance(c, bool) else str(c) for c in choices(wanted)]
                filters.append((place, texts))
        for name, texts in self.request.filtered(self.kind).items():
            filters.append((self.find(table, name, "--where"), texts))
        return filters

    def find(self, table: Table, name: str, option: str) -> Place:
        if place := table.find(name):
            return place
        raise UsageError(
            f"{option}: {table.name} has no column {name!r}: {suggest(name, table.names):.600}"
        )

    def require(self, table: Table, found: set[str]) -> None:
        """`found` has the fields that the file turned out to have."""
        needs = ["ts", *["user"] * self.by_user]
        if self.kind == "impressions":
            named = bool(self.request.conversions or self.request.payouts) and not self.by_user
            needs += ["id"] * named + ["arm"] * ("slate" not in found)
            needs += ["experiment"] * (len(self.config.experiments) > 1)
        else:
            needs += ["impression_id"] * (not self.by_user) + ["amount"] * (self.kind == "payouts")
        if missing := [field for field in needs if field not in found]:
            prefix = "" if self.kind == "impressions" else f"{self.kind}."
            pairs = ",".join(f"{prefix}{field}=COLUMN" for field in missing)
            other = ", or add --key user" if "impression_id" in missing else ""
            raise UsageError(
                f"{table.name} has no column for {' or '.join(map(repr, missing))}: add --map "
                f"{pairs}{other}. It has {', '.join(map(ascii, table.names[:30])):.600}"
            )

    def _own_fields(self) -> Iterator[str]:
        optional = {"context", "slate", "arm_features", "user"}
        if not self.request.config:
            # Exports often have columns of these names that mean something else.
            optional |= {"experiment", "version", "bucket"} - self.mapped.keys()
        yield from (field for field in FIELDS[self.kind] if field not in optional)
        yield from ["user"] * (self.by_user or self.request.for_kafka)
        if self.kind == "impressions":
            yield from ["context"] * self.request.for_kafka
            yield from ["eligible"] * (self.request.eligible or self.request.for_kafka)
            if not self.request.conversions:
                yield from ("converted_at", "reward")
            elif clash := {"converted_at", "reward"}.intersection(self.mapped):
                raise UsageError(f"give a file of conversions or map {clash.pop()}, not both")

    def _experiment_fields(self) -> Iterator[tuple[str, Shape]]:
        if not self.request.config and "context" in self.request.features:
            yield "context", "json"
        for experiment in self.config.experiments.values():
            policy = policy_for(experiment)
            for name in experiment.features:
                yield "context", "json"
                yield FEATURE + name, "category" if name in experiment.categories else "number"
            if policy.arm_features.names:
                yield "arm_features", "json"
            if policy.slate_size:
                yield "slate", "json"
            for field, (dtype, _) in policy.logged.items():
                yield field, "text" if dtype == "own arm" else "number"

    def _chosen_features(self, table: Table) -> dict[str, Place]:
        places = {}
        if self.kind == "impressions" and not self.request.config:
            for pattern in (each for each in self.request.features if each != "context"):
                matching = [name for name in table.names if fnmatchcase(name, pattern)]
                for name in matching or [pattern]:
                    places[FEATURE + name] = self.find(table, name, "--features")
        if len(places) > MAX_FEATURES:
            raise UsageError(f"--features names {len(places)} columns: the limit is {MAX_FEATURES}")
        return places

    def _place(self, table: Table, field: str) -> Place | None:
        if field in self.mapped:
            if not (name := self.mapped[field]):
                return None
            return table.find(name) or table.find_later(name) or self.find(table, name, "--map")
        # A file may have lagwise's own names, whatever the topics have.
        names = [self.source.fields.get(field, field), field]
        if not names[0]:
            return None
        if field.startswith(FEATURE):
            if field not in self.source.fields and self._has(table, "context"):
                return None
            names.append(field.removeprefix(FEATURE))
        if field in self.source.fields and (place := table.find(names[0])):
            return place
        others = (self.source.fields | dict(self.mapped)).values()
        taken = {table.find(name) for name in others if name}
        needed = field in REQUIRED[self.kind] and (field != "id" or self.request.conversions)
        for place in filter(None, map(table.find, names)):
            if needed or place not in taken:
                return place
        return None if table.find(names[0]) else table.find_later(names[0])

    def _has(self, table: Table, field: str) -> bool:
        names = self.mapped.get(field) or self.source.fields.get(field, field), field
        return any(map(table.find, names))
