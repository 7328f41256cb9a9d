"""`lagwise rebuild`."""

import sys
from typing import Annotated, Any

import typer

from lagwise.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption, read_config
from lagwise.cli.orders import (
    ExperimentArgument,
    NoteOption,
    announce,
    give,
    parse_moment,
    signature,
)
from lagwise.durations import UNITS_MS, format_duration, format_instant, wall_ms
from lagwise.errors import UsageError


def rebuild(
    experiment: ExperimentArgument,
    without: Annotated[
        tuple[str, str] | None,
        typer.Option(
            metavar="FROM TO",
            help="The times of the bad events: each a time, `now` or a duration ago. FROM may be "
            "`start`, which drops all that was learnt until TO.",
        ),
    ] = None,
    impressions_only: Annotated[
        bool,
        typer.Option(
            "--impressions-only",
            help="Leave out just the range's impressions, and not also the earlier ones that "
            "could have had a conversion in it.",
        ),
    ] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Put every range back.")] = False,
    note: NoteOption = "",
    config_path: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Take a bad time range out of what the policy has learnt."""
    import asyncio

    from lagwise.kafka.control import report_when
    from lagwise.wire.updates import Rebuild

    if undo == (without is not None):
        raise UsageError("give either --without FROM TO or --undo")
    times = None if without is None else _range(*without)
    config = read_config(config_path)
    change = give(config, Rebuild(experiment, times, not impressions_only, **signature(note)))
    advice = []
    if change:
        print("Waiting for the shards; they carry on if you stop this.", file=sys.stderr)
        report = asyncio.run(
            report_when(
                config,
                lambda report: not report["experiments"][experiment]["rebuilding"],
            )
        )
        state = report["experiments"][experiment]
        change |= {
            key: state[key] for key in ("without", "remembered_from_ms", "restarted", "frozen")
        }
        advice = _after_rebuild(state, times, impressions_only)
    announce(change, as_json, *advice)


def _range(first: str, last: str) -> tuple[int, int]:
    from lagwise.plan import BEGINNING_MS

    first_ms = BEGINNING_MS if first.lower() == "start" else parse_moment(first)
    last_ms = parse_moment(last)
    if max(first_ms, last_ms) > wall_ms() + UNITS_MS["d"]:
        raise UsageError("the range ends over a day from now, and nothing would be learnt so long")
    return max(first_ms, BEGINNING_MS), last_ms


def _after_rebuild(
    state: dict[str, Any], times: tuple[int, int] | None, impressions_only: bool
) -> list[str]:
    from lagwise.plan import BEGINNING_MS

    since = format_instant(state["remembered_from_ms"])
    if times is None:
        advice = [f"Impressions before {since} are forgotten: any that were left out stay out."]
    elif impressions_only:
        advice = ["Conversions in that range still count if their impression came before it."]
    else:
        horizon = format_duration(state["horizon_ms"])
        advice = [f"That is every impression that could have an event in it (horizon: {horizon})."]
    if times and times[0] == BEGINNING_MS:
        advice.append(f"All was learnt afresh: impressions before {since} no longer count either.")
    elif state["restarted"]:
        advice.append(
            "The bad values had swamped some sums, which were learnt afresh: "
            f"what those knew from before {since} is lost."
        )
    return advice + ["It is still frozen: `lagwise resume` serves the result."] * state["frozen"]
