"""The report, for a terminal."""

from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from lagwise.cli.tables import figure, plain, print_parts, table
from lagwise.durations import format_duration, format_instant, wall_ms

MAX_ARM_ROWS = 40
OLD_REPORT_MS = 15_000
VERDICTS = (
    "read",
    "accepted",
    "joined",
    "late",
    "waiting",
    "unmatched",
    "duplicate",
    "stale",
    "invalid",
)

Report = dict[str, Any]


def print_report(report: Report, live: bool = False) -> None:
    """`live` adds how fresh it is, which means nothing for files."""
    print_parts(_report_parts(report, live))


def _report_parts(report: Report, live: bool) -> Iterator[RenderableType]:
    yield verdict_table(report)
    if report["payouts"]["read"]:
        amounts = report["payouts"]["amount"].items()
        yield plain("paid out: " + ", ".join(f"{figure(sum_)} {name}" for name, sum_ in amounts))
    if report["conversions"].get("organic"):
        yield plain(f"organic: {report['conversions']['organic']:,} of the unmatched conversions")
    for name, experiment in report["experiments"].items():
        yield ""
        yield from _experiment_parts(name, experiment, live)
    if live:
        yield ""
        yield _freshness(report["pipeline"])


def verdict_table(report: Report) -> Table:
    kinds = ("impressions", "conversions", "payouts")
    rows = ([name, *(report[kind].get(name) for kind in kinds)] for name in VERDICTS)
    return table(["", *kinds], rows)


def _experiment_parts(name: str, experiment: Report, live: bool) -> Iterator[RenderableType]:
    window = format_duration(experiment["window_ms"]) + (" (auto)" * experiment["window_auto"])
    facts = [f"window {window}", f"horizon {format_duration(experiment['horizon_ms'])}"]
    if live:
        facts = [experiment["policy"], *facts, f"version {experiment['version']}"]
    facts += [f"{key} {experiment[key]}" for key in ("phase", "epoch") if key in experiment]
    facts += ["FROZEN"] * experiment["frozen"]
    yield Text.assemble(plain(name, "bold"), plain(": " + ", ".join(facts)))
    if error := experiment.get("error"):
        yield plain(f"ERROR: {error}. The last snapshot is served: see the workers' logs", "red")
    arms = sorted(experiment["arms"].items(), key=lambda pair: -pair[1]["impressions"])
    rows = [
        [
            arm,
            *(counts[key] for key in ("impressions", "open", "converted")),
            f"{counts['converted'] / counts['impressions']:.2%}" if counts["impressions"] else None,
            *(counts[key] for key in ("reward", "late", "cost")),
        ]
        for arm, counts in arms[:MAX_ARM_ROWS]
    ]
    yield table(["arm", "impressions", "open", "converted", "rate", "reward", "late", "cost"], rows)
    if len(arms) > MAX_ARM_ROWS:
        yield plain(f"and {len(arms) - MAX_ARM_ROWS:,} more arms: see --json")
    yield from _family_parts(experiment)
    if (advice := experiment.get("advice")) and advice.get("window_ms"):
        window = format_duration(advice["window_ms"])
        yield plain(f"advice: a window of {window} captures {advice['capture']:.0%} on every arm")
    yield from delay_warnings(experiment)


def _family_parts(experiment: Report) -> Iterator[RenderableType]:
    """The figures that only some experiments have."""
    if buckets := experiment.get("buckets"):
        rows = (
            [name, each["impressions"], _rate(each["rate"]), _lift(each.get("lift"))]
            for name, each in buckets.items()
        )
        yield table(["bucket", "closed", "mean reward", "lift over random (95% interval)"], rows)
    if frequencies := experiment.get("frequencies"):
        counts = ("journeys", "skips", "abandoned")
        rows = ([name, *(each[key] for key in counts)] for name, each in frequencies.items())
        yield table(["frequency", *counts], rows)
    if budget := experiment.get("budget"):
        parts = (f"{figure(amount)} {key}" for key, amount in budget.items() if amount is not None)
        yield plain("budget: " + ", ".join(parts))
    if slate := experiment.get("best_slate"):
        yield plain("best slate: " + ", ".join(slate))
    if problem := experiment.get("problem"):
        yield plain(problem, "red")


def _rate(rate: float | None) -> str:
    return "" if rate is None else f"{rate:,.4f}"


def _lift(lift: dict[str, float] | None) -> str:
    return "{value:+.1%} ({low:+.1%} to {high:+.1%})".format_map(lift) if lift else ""


def delay_warnings(experiment: Report) -> Iterator[Text]:
    delays, guard = experiment["delays"], experiment["guard"]
    if guard["holding"]:
        yield plain(
            f"GUARD: {guard['observed']:,} conversions came where {guard['expected']:,} were "
            f"expected. Policy and window are held since {format_instant(guard['since_ms'])}: "
            "check the feed, or `lagwise resume` if the drop is real",
            "red",
        )
    if delays and delays["doubt"]:
        yield plain(f"no advice on the window: {delays['doubt']}", "dim")
    if delays and delays["horizon_too_short"]:
        gain = f"twice as long may see {delays['beyond_horizon']:.0%} more conversions"
        yield plain(f"the horizon looks too short: one {gain}", "yellow")


def _freshness(pipeline: Report) -> Text:
    stamps = [shard["stamp_ms"] for shard in pipeline["reporting"].values()]
    age_ms = max(wall_ms() - min(stamps, default=pipeline["stamp_ms"]), 0)
    line = (
        f"{len(stamps)} of {pipeline['shards']} shards reporting, "
        f"{pipeline['lag']:,} records behind, as of {format_duration(age_ms)} ago"
    )
    old = age_ms > OLD_REPORT_MS
    return plain(line + ": is a worker running?" * old, "red" if old else "dim")
