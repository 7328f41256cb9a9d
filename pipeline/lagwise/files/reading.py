"""The events of some files, in order of time."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import msgspec
import numpy as np

from lagwise.config.schema import KINDS, Config, Kind
from lagwise.durations import MAX_DURATION_MS, format_instant, wall_ms
from lagwise.errors import UsageError
from lagwise.files.database import Database
from lagwise.files.layout import Layout
from lagwise.files.request import Request
from lagwise.files.staging import Staging
from lagwise.rows import Array
from lagwise.wire.mapping import FEATURE, contexts

BATCH_EVENTS = 1 << 17
FEATURES_PER_EVENT = 8  # so many take about as much memory as the rest of an event
LABELS = ("experiment", "arm", "bucket", "kind")

# Told what is being done, and how much of it is done out of how much.
Progress = Callable[[str, int, int], None]


def quiet(doing: str, done: int, total: int) -> None:
    """Shows no progress."""


class Events(NamedTuple):
    kind: Kind
    columns: dict[str, Any]  # as `BatchBuilder.add` takes them, with `ts` in milliseconds
    origins: Array  # a place in `EventFiles.sources`, and a line


class EventFiles:
    """Impressions come before the feedback of the same moment, and otherwise ties keep the order
    of the files. Rows that cannot be events are kept apart, in `unreadable`."""

    def __init__(self, request: Request, folder: Path, database: Database, progress: Progress):
        self.request, self.folder, self.database = request, folder, database
        self._table = "events"
        self.staged = staged = Staging(database)
        layouts = {kind: Layout(request, kind) for kind in KINDS}
        self._by_user = layouts["impressions"].by_user
        files = [(layouts[kind], path) for kind in KINDS for path in request.paths(kind)]
        for done, (layout, path) in enumerate(files):
            progress("reading", done, len(files) + 1)
            if table := layout.open(database, path, folder / "input"):
                staged.add(layout, table)
            (folder / "input").unlink()
        progress("sorting", len(files), len(files) + 1)
        self.sources = staged.sources
        if not self.sources:
            why = "no row passes the filter" if staged.left_out else "there are no rows"
            raise UsageError(f"{request.impressions} has no events: {why}")
        staged.sort()
        self.first_ms, self.last_ms = self._span()
        self.as_of_ms = self.last_ms if request.as_of_ms is None else request.as_of_ms
        if not self.first_ms <= self.as_of_ms <= max(self.last_ms, wall_ms()) + MAX_DURATION_MS:
            raise UsageError(
                f"--as-of is out of range: the events run from {format_instant(self.first_ms)} "
                f"to {format_instant(self.last_ms)}"
            )
        self.span_ms = min(max(self.as_of_ms - self.first_ms, 1), MAX_DURATION_MS)
        later = "false" if request.as_of_ms is None else f"ts > {request.as_of_ms}"
        counts = dict(database.rows(f"SELECT kind, count(*) FROM events WHERE {later} GROUP BY 1"))
        self.after_as_of = {kind: counts.get(code, 0) for code, kind in enumerate(KINDS)}
        # The table has the events to join, then those that come too late, then the bad rows.
        timed, total = database.row("SELECT count(ts), count(*) FROM events")
        self.count, self._bad = timed - sum(counts.values()), range(timed, total)

    @contextmanager
    def converting(self) -> Iterator["EventFiles"]:
        """The events that delay curves rest on: conversions, and the impressions that they may
        name. Each arm's last impression comes too, to tell whether it is still being shown."""
        fields, columns = self.staged.fields, self.staged.columns
        impressions, conversions = self._of_kind("impressions"), self._of_kind("conversions")
        links = [("id", "impression_id")] + [("user", "user")] * self._by_user
        wanted = [
            f"SELECT rowid {impressions} AND {columns[own]} "
            f"IN (SELECT {columns[its]} {conversions})"
            for own, its in links
            if own in fields["impressions"] and its in fields["conversions"]
        ]
        arms = ", ".join(columns[f] for f in ("experiment", "arm", "slate") if f in columns)
        wanted.append(f"SELECT max(rowid) {impressions} GROUP BY ({arms})")
        wanted.append(f"SELECT rowid {conversions}")
        part = copy(self)
        part._table, part._bad = "converting", range(0)
        (part.count,) = self.database.row(f"""
            CREATE TABLE converting AS
            FROM events WHERE rowid IN ({" UNION ALL ".join(wanted)}) ORDER BY rowid""")
        yield part
        self.database.run("DROP TABLE converting")

    def unreadable(self) -> Iterator[list[tuple[Kind, str, int]]]:
        """Each bad row's kind, reason and origin."""
        for start in self._bad[::BATCH_EVENTS]:
            among = _between(start, start + BATCH_EVENTS)
            rows = self.database.rows(f"SELECT kind, problem, origin FROM events WHERE {among}")
            yield [(KINDS[code], reason, origin) for code, reason, origin in rows]

    def batches(
        self, config: Config, size: int = BATCH_EVENTS, since_ms: int | None = None
    ) -> Iterator[list[Events]]:
        """Nothing in a batch is earlier than anything in the one before it. With many features, a
        batch has fewer events than `size`."""
        orders = {each.features for each in config.experiments.values() if each.features}
        size //= 1 + max(map(len, orders), default=0) // FEATURES_PER_EVENT
        # A list of values means nothing to an experiment with other features, or to a source.
        order = orders.pop() if len(orders) == 1 and not self.request.for_kafka else ()
        earlier = "false" if since_ms is None else f"ts < {since_ms}"
        (first,) = self.database.row(f"SELECT count(*) FROM {self._table} WHERE {earlier}")
        for start in range(first, self.count, size):
            batch = [self._events(kind, self._of_kind(kind, start, size), order) for kind in KINDS]
            yield [events for events in batch if len(events.origins)]

    def extent(self, kind: Kind) -> tuple[int, int, int]:
        """How many events of a kind there are, and the times of the first and the last."""
        count, first_ms, last_ms = self.database.row(
            f"SELECT count(*), min(ts), max(ts) {self._of_kind(kind)}"
        )
        return count, first_ms or 0, last_ms or 0

    def common_values(self, kind: Kind, field: str, limit: int) -> list[Any]:
        if field not in self.staged.fields[kind]:
            return []
        column = self.staged.columns[field]
        rows = self.database.rows(f"""
            SELECT {column} {self._of_kind(kind)} AND {column} IS NOT NULL
            GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT {limit}""")
        return [value for (value,) in rows]

    def _span(self) -> tuple[int, int]:
        """Of the rows that can be events, as far as can be told here."""
        columns = self.staged.columns
        named = [columns[f] for f in ("arm", "slate", "impression_id", "user") if f in columns]
        among = f"FROM events WHERE coalesce({', '.join(named) or 'NULL'}) IS NOT NULL"
        first_ms, last_ms = self.database.row(f"SELECT min(ts), max(ts) {among}")
        return first_ms or 0, last_ms or 0

    def _of_kind(self, kind: Kind, start: int = 0, size: int | None = None) -> str:
        stop = self.count if size is None else min(start + size, self.count)
        return f"FROM {self._table} WHERE {_between(start, stop)} AND kind = {KINDS.index(kind)}"

    def _events(self, kind: Kind, rows: str, order: tuple[str, ...]) -> Events:
        # The join has no use for `eligible`.
        fields = self.staged.fields[kind] - (set() if self.request.for_kafka else {"eligible"})
        names = {field: self.staged.columns[field] for field in sorted(fields)}
        few = [n for f, n in names.items() if f in LABELS or self.staged.shapes[f] == "category"]
        others = ["ts", "origin", *(name for name in names.values() if name not in few)]
        found = self.database.columns(f"SELECT {', '.join(others)} {rows}")
        found |= {name: self.database.labels(name, rows) for name in few}
        columns: dict[str, Any] = {"ts": found["ts"]}
        for field, name in names.items():
            column: Any = found[name]
            if np.ma.is_masked(column) or column.dtype == object:
                column = column.tolist()
            columns[field] = _parsed(column) if self.staged.shapes[field] == "json" else column
        if features := [field for field in names if field.startswith(FEATURE)]:
            parts = {field.removeprefix(FEATURE): columns.pop(field) for field in features}
            columns["context"] = _contexts(parts, columns.get("context"), order)
        return Events(kind, columns, found["origin"])


@contextmanager
def read_files(request: Request, progress: Progress = quiet) -> Iterator[EventFiles]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="lagwise-")))
        database = Database(folder)
        stack.callback(database.close)
        yield EventFiles(request, folder, database, progress)


def _between(start: int, stop: int) -> str:
    return f"rowid >= {start} AND rowid < {stop}"


def _contexts(
    parts: dict[str, Any], whole: list[Any] | None, order: tuple[str, ...]
) -> list[Any] | Array:
    """A matrix in that order if the features are all numbers, and none is missing."""
    if order and whole is None and all(isinstance(parts.get(n), np.ndarray) for n in order):
        return np.array([parts[name] for name in order]).T
    lists = {n: p.tolist() if isinstance(p, np.ndarray) else p for n, p in parts.items()}
    return contexts(lists, whole)


def _parsed(texts: list[str | None]) -> list[Any]:
    """What is not JSON stays text, for validation to refuse."""
    values: list[Any] = []
    for text in texts:
        try:
            values.append(text and msgspec.json.decode(text))
        except (msgspec.DecodeError, RecursionError):
            values.append(text)
    return values
