"""`lagwise join`."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lagwise.cli import inputs
from lagwise.cli.common import JsonOption, print_json
from lagwise.durations import format_instant

if TYPE_CHECKING:
    from lagwise.files.joining import Joined
    from lagwise.files.reading import Progress


def _output(name: str, help_text: str) -> object:
    return typer.Option(name, metavar="FILE", help=help_text, dir_okay=False)


def join(
    context: typer.Context,
    impressions: inputs.Impressions,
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
    outcomes: Annotated[
        Path | None, _output("--outcomes", "Write a row per impression: .csv, .jsonl or .parquet.")
    ] = None,
    rejects: Annotated[
        Path | None, _output("--rejects", "Write every invalid or unmatched row, likewise.")
    ] = None,
    html: Annotated[Path | None, _output("--html", "Write the report as a page.")] = None,
    config: inputs.OptionalConfig = None,
    as_json: JsonOption = False,
) -> None:
    """Join event files, with no broker: rates, delays, and advice on the window."""
    from lagwise.files.joining import join_files
    from lagwise.files.rejected import reject_writer
    from lagwise.files.writing import check_outputs, replacing

    request = inputs.request(context, inputs.optional_config(config))
    check_outputs(request, tables=[outcomes, rejects], others=[html])
    with ExitStack() as stack:
        progress = stack.enter_context(inputs.progress_bar())
        sink = stack.enter_context(reject_writer(rejects)) if rejects else None
        joined = stack.enter_context(join_files(request, progress, sink))
        report = joined.report()
        if outcomes:
            _write_outcomes(joined, outcomes, report["impressions"]["accepted"], progress)
    if html:
        from lagwise.files.page import report_page

        with replacing(html) as draft:
            draft.write_text(report_page(report, Path(impressions).name), encoding="utf-8")
    if as_json:
        print_json(report)
    else:
        _print(report)
        if not (conversions or payouts or report["conversions"]["read"]):
            print("no conversions: name a file of them, or --map converted_at or reward")


def _write_outcomes(joined: "Joined", path: Path, total: int, progress: "Progress") -> None:
    from lagwise.files.writing import table_writer
    from lagwise.join.labels import outcome_columns, outcome_types

    done = 0
    with table_writer(path, outcome_types(joined.config.experiments.values())) as write:
        for labelled in joined.pipeline.shard.labelled():
            progress("writing outcomes", done, total)
            write(outcome_columns(labelled))
            done += len(labelled.outcomes.rows)


def _print(report: dict[str, Any]) -> None:
    from lagwise.cli.report_tables import print_report

    files = report["files"]
    print_report(report)
    print(f"\nfrom {format_instant(files['first_ms'])} to {format_instant(files['as_of_ms'])}")
    if report["after_as_of"]:
        print(f"left out: {report['after_as_of']:,} events after that")
    for verdict in ("invalid", "unmatched"):
        total = sum(report[kind].get(verdict, 0) for kind in files["after_as_of"])
        listed = [each for each in files["rejects"] if each["verdict"] == verdict]
        inputs.print_rejects(verdict, listed, total)
