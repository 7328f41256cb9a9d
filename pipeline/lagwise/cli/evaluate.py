"""`lagwise evaluate`."""

from collections.abc import Iterator
from typing import Annotated, Any

import typer

from lagwise.cli import inputs
from lagwise.cli.common import JsonOption, print_json
from lagwise.durations import format_duration
from lagwise.errors import UsageError

LEFT_OUT = {
    "open": "still inside their window",
    "deployment": "in the deployment bucket, which does not explore",
    "no_context": "with no context",
}

Policies = Annotated[
    list[str],
    typer.Option("--policy", metavar="P", help="NAME, or NAME:K=V,K=V. Repeat it to compare."),
]
ExperimentName = Annotated[
    str | None, typer.Option("--experiment", metavar="NAME", help="If there are several.")
]
FeatureColumns = Annotated[
    str,
    typer.Option(
        "--features", metavar="COLUMNS", help="With no config: the context, as in 'age,user_*'."
    ),
]
Uniform = Annotated[
    bool, typer.Option("--uniform", help="Arms with no propensity were drawn with equal chances.")
]
Clip = Annotated[
    float | None, typer.Option(metavar="W", help="Cap weights at W: steadier, but biased.")
]
Refresh = Annotated[
    int | None,
    typer.Option(metavar="N", min=1, help="Impressions between refits. Default: 1/200 of the log."),
]
Seed = Annotated[int, typer.Option(metavar="N", min=0, help="Of the replay's draws.")]


def evaluate(
    context: typer.Context,
    impressions: inputs.Impressions,
    policies: Policies,
    conversions: inputs.Conversions = None,
    experiment: ExperimentName = None,
    features: FeatureColumns = "context",
    uniform: Uniform = False,
    clip: Clip = None,
    refresh: Refresh = None,
    seed: Seed = 0,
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
    """Estimate what policies would have earned on logged traffic. It also reads dsjson."""
    from lagwise.config.changes import parse_policy
    from lagwise.evaluation import report, sources

    contenders = [report.Contender(label, *parse_policy(label)) for label in policies]
    for contender in contenders:
        report.check_policy(contender.policy)
    method = report.Method(refresh, clip, seed)
    columns = [name.strip() for name in features.split(",") if name.strip()]
    request = inputs.request(context, inputs.optional_config(config), features=columns)
    if request.config and features != "context":
        raise UsageError("--features is for logs with no config: list them in the experiment")
    with inputs.progress_bar() as progress:
        log = sources.read_log(request, experiment, progress)
        result = report.evaluate(log.as_uniform() if uniform else log, contenders, method, progress)
    (print_json if as_json else _print)(result)


def _print(result: dict[str, Any]) -> None:
    from lagwise.cli.tables import print_parts

    print_parts(_parts(result))
    inputs.print_rejects("invalid", result["rejects"], result["left_out"]["invalid"])


def _parts(result: dict[str, Any]) -> Iterator[Any]:
    from lagwise.cli.tables import plain, table

    counts = f"{result['impressions']:,} impressions, {result['arms']:,} arms"
    window = f", window {format_duration(result['window_ms'])}" * (result["window_ms"] > 1)
    yield f"{counts}, {len(result['features'])} features{window}"
    yield f"the log earned {result['logged_value']:.4g} for each impression"
    rows, notes = [], dict[str, list[str]]()
    for each in result["policies"]:
        sizes = {"replay": each["replay_kept"]}
        for place, (name, estimate) in enumerate(each["estimates"].items()):
            size = sizes.get(name, each["effective_sample_size"])
            figures = [_figure(estimate[key]) for key in ("value", "low", "high")]
            rows.append(["" if place else each["policy"], name, *figures, size and round(size)])
        reasons = (estimate["reason"] for estimate in each["estimates"].values())
        for note in dict.fromkeys([*filter(None, reasons), *each["warnings"]]):
            notes.setdefault(note, []).append(each["policy"])
    yield table(["policy", "estimate", "value", "95% low", "high", "sample"], rows)
    for note, labels in notes.items():
        yield plain(f"{', '.join(labels)}: {note}")
    for reason, words in LEFT_OUT.items():
        if count := result["left_out"][reason]:
            yield f"left out: {count:,} impressions {words}"


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.4g}"
