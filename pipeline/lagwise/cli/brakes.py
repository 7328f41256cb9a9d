"""`lagwise freeze`, `resume`, `rollback` and `history`."""

from typing import Annotated

import typer

from lagwise.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption, print_json, read_config
from lagwise.cli.orders import (
    ExperimentArgument,
    NoteOption,
    announce,
    give,
    parse_moment,
    report_on,
    signature,
)
from lagwise.durations import format_duration, format_instant, wall_ms
from lagwise.errors import UsageError


def freeze(
    experiment: ExperimentArgument,
    note: NoteOption = "",
    config_path: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Keep serving the present policy. Events are still joined and counted."""
    from lagwise.wire.updates import Freeze

    announce(give(read_config(config_path), Freeze(experiment, **signature(note))), as_json)


def resume(
    experiment: ExperimentArgument,
    note: NoteOption = "",
    config_path: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Learn again, after a freeze, a rollback or a hold by the guard."""
    from lagwise.wire.updates import Resume

    announce(give(read_config(config_path), Resume(experiment, **signature(note))), as_json)


def rollback(
    experiment: ExperimentArgument,
    to: Annotated[
        int | None,
        typer.Option(metavar="VERSION", min=0, max=2**62, help="The last one kept up to this."),
    ] = None,
    before: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="The last one kept up to this time, or this long ago."),
    ] = None,
    listing: Annotated[bool, typer.Option("--list", help="Only list the kept snapshots.")] = False,
    note: NoteOption = "",
    config_path: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Serve an earlier policy, frozen. By default, the one kept before the present one."""
    from lagwise.wire.updates import Rollback

    if sum((to is not None, before is not None, listing)) > 1:
        raise UsageError("give only one of --to, --before and --list")
    if listing:
        _print_kept(
            report_on(read_config(config_path), experiment)["experiments"][experiment]["kept"],
            as_json,
        )
        return
    before_ms = None if before is None else parse_moment(before)
    announce(
        give(read_config(config_path), Rollback(experiment, to, before_ms, **signature(note))),
        as_json,
        "The statistics are as they were. If they hold bad events, run `lagwise rebuild` before "
        "`lagwise resume`.",
    )


def history(
    experiment: Annotated[str | None, typer.Argument(metavar="[EXPERIMENT]")] = None,
    config_path: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """List who changed what, and when."""
    changes = [
        change
        for change in report_on(read_config(config_path), experiment)["history"]
        if experiment is None or change["experiment"] in (experiment, None)
    ]
    if as_json:
        print_json(changes)
        return
    from lagwise.cli.tables import plain

    for change in changes:
        what = "refused: " * change["refused"] + change["what"]
        note = f" ({change['note']})" if change["note"] else ""
        subject = f"{change['experiment']}: " if change["experiment"] else ""
        line = f"{format_instant(change['stamp_ms'])}  {change['author']}  {subject}{what}{note}"
        print(plain(line))


def _print_kept(kept: list[dict[str, int]], as_json: bool) -> None:
    if as_json:
        print_json(kept)
        return
    for each in reversed(kept):
        when, age = format_instant(each["stamp_ms"]), format_duration(wall_ms() - each["stamp_ms"])
        print(f"version {each['version']:<10} {when}  {age} ago")
