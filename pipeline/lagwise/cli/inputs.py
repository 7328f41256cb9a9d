"""The arguments and options of the commands that read event files."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lagwise.cli.common import DEFAULT_CONFIG, read_config
from lagwise.durations import parse_duration, parse_instant
from lagwise.errors import UsageError

if TYPE_CHECKING:
    from lagwise.config.schema import Config
    from lagwise.files.request import Request

MAX_REASONS = {"invalid": 20, "unmatched": 3}
MAX_LINES = 5
# The parameters that a `Request` takes as they were typed.
AS_TYPED = (
    "impressions",
    "conversions",
    "payouts",
    "maps",
    "filters",
    "time_unit",
    "time_format",
    "decimal",
    "key",
)


def _text(name: str, metavar: str, help_text: str) -> object:
    return typer.Option(name, metavar=metavar, help=help_text, show_default=False)


Impressions = Annotated[
    str,
    typer.Argument(
        metavar="IMPRESSIONS",
        help="CSV, TSV, JSON Lines or Parquet, gzipped or not: a file, a folder or a quoted glob.",
    ),
]
Conversions = Annotated[
    str | None,
    typer.Argument(
        metavar="CONVERSIONS",
        help="Likewise. Not needed if impressions have `converted_at` or `reward`.",
    ),
]
Payouts = Annotated[str | None, _text("--payouts", "FILE", "Payouts, likewise.")]
OptionalConfig = Annotated[
    Path | None,
    _text("--config", "FILE", f"The config; by default {DEFAULT_CONFIG}, if it exists."),
]
Maps = Annotated[
    list[str] | None,
    _text("--map", "FIELD=COLUMN", "Column names, as in id=request_id,conversions.ts=paid_at."),
]
Filters = Annotated[
    list[str] | None,
    _text("--where", "COLUMN=VALUE", "Rows to read, as in type=view,conversions.type=order."),
]
TimeUnit = Annotated[str | None, _text("--time-unit", "UNIT", "Of numeric times: s, ms, us or ns.")]
TimeFormat = Annotated[
    str | None, _text("--time-format", "FORMAT", "Of written times, as in '%d/%m/%Y %H:%M'.")
]
Decimal = Annotated[str | None, _text("--decimal", "MARK", "The decimal mark: . or ,")]
Key = Annotated[
    str | None, _text("--key", "KEY", "`user` credits a conversion to its user's last impression.")
]
Window = Annotated[
    str | None,
    _text("--window", "DURATION", "How long a conversion counts. Default: the advised window."),
]
Horizon = Annotated[
    str | None,
    _text("--horizon", "DURATION", "The longest delay to match. Default: 4 windows, or all data."),
]
AsOf = Annotated[
    str | None, _text("--as-of", "TIME", "Leave out later events. Default: the last timestamp.")
]


def optional_config(path: Path | None) -> "Config | None":

    if path is None and not DEFAULT_CONFIG.exists():
        return None
    return read_config(path or DEFAULT_CONFIG)


def request(context: typer.Context, config: "Config | None", **more: Any) -> "Request":
    """From whichever of the arguments and options above the command has, by parameter name."""
    from lagwise.files.request import Request

    given = context.params
    return Request(
        **{name: given[name] for name in AS_TYPED if given.get(name) is not None},
        config=config,
        as_of_ms=instant("--as-of", given.get("as_of")),
        window_ms=_parsed("--window", given.get("window"), parse_duration),
        horizon_ms=_parsed("--horizon", given.get("horizon"), parse_duration),
        **more,
    )


def instant(option: str, text: str | None) -> int | None:
    return _parsed(option, text, parse_instant)


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """On stderr, and only in a terminal."""
    if not sys.stderr.isatty():
        yield lambda doing, done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("reading")
        yield lambda doing, done, total: bar.update(
            task, description=doing, completed=done, total=total
        )


def print_rejects(verdict: str, listed: list[dict[str, Any]], total: int) -> None:
    from lagwise.cli.tables import plain

    if listed:
        print(f"\n{verdict}:")
        lines: dict[tuple[str, str], list[str]] = {}
        for reject in listed:
            lines.setdefault((reject["file"], reject["reason"]), []).append(str(reject["line"]))
        for (file, reason), numbers in list(lines.items())[: MAX_REASONS[verdict]]:
            shown = numbers[:MAX_LINES]
            total -= len(shown)
            print(plain(f"  {file}, line{'s' * (len(shown) > 1)} {', '.join(shown)}: {reason}"))
        if total:
            print(f"  and {total:,} more; `lagwise join --rejects FILE` lists them all")


def _parsed(option: str, text: str | None, parse: Callable[[str], int]) -> int | None:
    try:
        return None if text is None else parse(text)
    except UsageError as error:
        raise UsageError(f"{option}: {error}") from None
