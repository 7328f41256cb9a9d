"""What the commands that change a running deployment share."""

import getpass
import os
import socket
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lagwise.cli.common import print_json
from lagwise.durations import parse_duration, parse_instant, wall_ms
from lagwise.errors import UsageError

if TYPE_CHECKING:
    from lagwise.config.schema import Config
    from lagwise.wire.updates import ExperimentCommand

MAX_NOTE_LENGTH = 500

ExperimentArgument = Annotated[str, typer.Argument(metavar="EXPERIMENT")]
NoteOption = Annotated[str, typer.Option(metavar="TEXT", help="Why, for the history.")]


def signature(note: str) -> dict[str, Any]:
    """The fields that every `Command` has."""
    if len(note) > MAX_NOTE_LENGTH or not note.isprintable():
        raise UsageError(f"a note is one line of up to {MAX_NOTE_LENGTH} characters")
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = str(os.getuid())
    return {"stamp_ms": wall_ms(), "author": f"{user}@{socket.gethostname()}", "note": note}


def parse_moment(text: str) -> int:
    """A time, `now`, or a duration ago.

    >>> parse_moment("now") - parse_moment("2h ago") > 7_000_000
    True
    """
    spelled = text.strip().lower().removesuffix("ago").strip()
    try:
        if spelled.endswith(("s", "m", "h", "d")):
            return wall_ms() - parse_duration(spelled)
        return wall_ms() if spelled == "now" else parse_instant(text)
    except UsageError:
        raise UsageError(
            f"{text!r} is not a time: write 2027-01-31T09:30:00Z, `now`, or how long ago, as in 90m"
        ) from None


def report_on(config: "Config", experiment: str | None) -> dict[str, Any]:
    """Refuses an experiment that the deployment does not have, even while no worker runs."""
    import asyncio

    from lagwise.config.sections import suggest
    from lagwise.kafka.control import read_report

    report = asyncio.run(read_report(config))
    if experiment is not None and experiment not in (known := report["experiments"]):
        raise UsageError(f"unknown experiment {experiment!r}: {suggest(experiment, known)}")
    return report


def give(config: "Config", command: "ExperimentCommand") -> dict[str, Any] | None:
    """What came of it, or None if no worker has answered."""
    import asyncio

    from lagwise.kafka.control import give_command

    report_on(config, command.experiment)
    return asyncio.run(give_command(config, command))


def announce(change: dict[str, Any] | None, as_json: bool, *advice: str) -> None:
    """Prints what `give` returned."""
    if as_json:
        notes = {"notes": advice} if change and advice else {}
        print_json({"done": change is not None, **(change or {}), **notes})
    elif change is None:
        print("Queued: no worker has answered yet. The first one to run will carry it out.")
    else:
        subject = f"{change['experiment']}: " if change["experiment"] else ""
        print(subject + change["what"], *advice, sep="\n")
