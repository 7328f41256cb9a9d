"""`lagwise trace`."""

from collections.abc import Iterator
from typing import Annotated, Any

import typer

from lagwise.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption, print_json, read_config
from lagwise.durations import format_duration, format_instant

HEADLINES = {
    "open": "accepted, and still inside its window",
    "closed": "accepted, and its window has ended",
    "waiting": "no such impression has come, and feedback waits for it",
    "rejected": "rejected",
    "forgotten": "accepted, and forgotten since: its horizon and the grace have passed",
    "unknown": "no trace of such an impression: it never came, or it is forgotten",
}


def trace(
    impression_id: Annotated[str, typer.Argument(metavar="ID")],
    wait: Annotated[
        float, typer.Option(metavar="SECONDS", min=1, max=3600, help="For the shard's answer.")
    ] = 20,
    config_path: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Tell one impression's story: its fields, its feedback and its outcome."""
    import asyncio

    from lagwise.cli.tables import plain
    from lagwise.kafka.stories import find_story

    story = asyncio.run(find_story(read_config(config_path), impression_id, wait))
    if as_json:
        print_json(story)
    else:
        print(*map(plain, _lines(story)), sep="\n")


def _lines(story: dict[str, Any]) -> Iterator[str]:
    yield f"{story['id']}: {HEADLINES[story['state']]}"
    if impression := story["impression"]:
        times = (f"{name} {format_duration(story[f'{name}_ms'])}" for name in ("window", "horizon"))
        yield f"  {format_instant(impression['ts'])}  shown; {', '.join(times)}"
        yield f"      {_fields(impression, 'id', 'ts')}"
    for event in story["feedback"]:
        delay = f" after {format_duration(event['ts'] - impression['ts'])}" if impression else ""
        verdict = event["verdict"] or "joined, late or unmatched"
        yield f"  {format_instant(event['ts'])}  {event['kind']}{delay}: {verdict}"
        told = ("ts", "kind", "verdict", "impression_id", "topic", "partition", "offset")
        yield f"      {_fields(event, *told)}; {_place(event)}"
    if more := story["feedback_count"] - len(story["feedback"]):
        yield f"  and {more:,} more events"
    for reject in story["rejects"]:
        yield f"  {reject['verdict']} {reject['kind']}: {reject['reason']}; {_place(reject)}"
    for outcome in story["outcomes"]:
        yield f"outcome{' so far' * (story['state'] == 'open')}: {_fields(outcome)}"
    if story["left_out"]:
        yield "A rebuild has left it out: it is in the totals, but does not train the policy."
    if story["state"] == "unknown" and story["remembered_from_ms"]:
        yield f"Impressions are remembered from {format_instant(story['remembered_from_ms'])} on."
    if problem := story["rejects_problem"]:
        yield f"Rejects were not searched: {problem}"


def _fields(event: dict[str, Any], *skipped: str) -> str:
    pairs = ((key, value) for key, value in event.items() if value is not None)
    return ", ".join(f"{key}={value}" for key, value in pairs if key not in skipped)


def _place(event: dict[str, Any]) -> str:
    return f"at {event['topic']}/{event['partition']}, offset {event['offset']}"
