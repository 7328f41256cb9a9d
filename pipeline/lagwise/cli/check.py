"""`lagwise check`."""

from typing import Annotated

import typer

from lagwise.cli import inputs
from lagwise.cli.common import DEFAULT_CONFIG, JsonOption, print_json, read_config
from lagwise.errors import UsageError

LEVELS = ("ok", "note", "trouble")


def check(
    context: typer.Context,
    impressions: Annotated[
        str | None,
        typer.Argument(metavar="IMPRESSIONS", help="Files, as for `join`. Default: the topics."),
    ] = None,
    conversions: inputs.Conversions = None,
    payouts: inputs.Payouts = None,
    maps: inputs.Maps = None,
    filters: inputs.Filters = None,
    window: inputs.Window = None,
    horizon: inputs.Horizon = None,
    as_of: inputs.AsOf = None,
    key: inputs.Key = None,
    time_unit: inputs.TimeUnit = None,
    time_format: inputs.TimeFormat = None,
    decimal: inputs.Decimal = None,
    config: inputs.OptionalConfig = None,
    as_json: JsonOption = False,
) -> None:
    """Sample the topics, or some files, and explain any trouble. Exits with 1 if there is some."""
    from msgspec import to_builtins

    from lagwise.cli.tables import plain

    if impressions is None:
        import asyncio

        from lagwise.diagnosis.topics import check_topics

        if any((window, horizon, as_of, *map(context.params.get, inputs.AS_TYPED))):
            raise UsageError("those options describe files: name the files, or edit the config")
        findings = asyncio.run(check_topics(read_config(config or DEFAULT_CONFIG)))
    else:
        from lagwise.diagnosis.files import check_files

        request = inputs.request(context, inputs.optional_config(config))
        with inputs.progress_bar() as progress:
            findings = check_files(request, progress)
    findings.sort(key=lambda finding: LEVELS.index(finding.level))
    healthy = all(finding.level != "trouble" for finding in findings)
    if as_json:
        print_json({"ok": healthy, "findings": to_builtins(findings)})
    else:
        for finding in findings:
            print(plain(f"{finding.level:<8}{finding.message}"))
    raise typer.Exit(0 if healthy else 1)
