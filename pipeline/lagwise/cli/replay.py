"""`lagwise replay`."""

from typing import Annotated

import typer

from lagwise.cli import inputs
from lagwise.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption, print_json, read_config
from lagwise.durations import format_instant


def replay(
    context: typer.Context,
    impressions: inputs.Impressions,
    conversions: inputs.Conversions = None,
    payouts: inputs.Payouts = None,
    speed: Annotated[
        float | None,
        typer.Option(metavar="X", help="1 is real time. Default: as fast as possible."),
    ] = None,
    backfill: Annotated[
        bool, typer.Option("--backfill", help="Send history, to each kind's last topic.")
    ] = False,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Leave out earlier events, as to resume.")
    ] = None,
    as_of: inputs.AsOf = None,
    force: Annotated[
        bool, typer.Option("--force", help="Send events that would be stale, or leave a gap.")
    ] = False,
    maps: inputs.Maps = None,
    filters: inputs.Filters = None,
    time_unit: inputs.TimeUnit = None,
    time_format: inputs.TimeFormat = None,
    decimal: inputs.Decimal = None,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Send event files to Kafka in time order."""
    import asyncio

    from lagwise.backfill.replaying import Replay
    from lagwise.files.reading import read_files

    job = Replay(read_config(config), speed, backfill, inputs.instant("--since", since), force)
    request = inputs.request(context, job.config, for_kafka=True)
    with inputs.progress_bar() as progress, read_files(request, progress) as files:
        result = asyncio.run(job.run(files, progress))
    if as_json:
        print_json(result)
        return
    for kind, topic in result["topics"].items():
        print(f"sent {result['sent'][kind]:,} {kind} to {topic}")
    print(f"from {format_instant(result['first_ms'])} to {format_instant(result['last_ms'])}")
    if result["after_as_of"]:
        print(f"left out: {result['after_as_of']:,} events after that")
    inputs.print_rejects("invalid", result["rejects"], sum(result["invalid"].values()))
