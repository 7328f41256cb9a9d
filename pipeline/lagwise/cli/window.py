"""`lagwise window`."""

from typing import Annotated, Any, Literal

import typer

from lagwise.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption, print_json, read_config
from lagwise.cli.orders import ExperimentArgument, NoteOption, report_on, signature
from lagwise.durations import parse_duration
from lagwise.errors import UsageError

Setting = int | Literal["auto"] | None


def window(
    action: Annotated[
        Literal["show", "set", "auto", "reset"],
        typer.Argument(
            metavar="ACTION",
            help="Show the delays; set a window; let it tune itself; or go back to the config's.",
        ),
    ],
    experiment: ExperimentArgument,
    duration: Annotated[
        str | None,
        typer.Argument(metavar="DURATION", help="The window to set, or one more to show."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would come of it, and change nothing.")
    ] = False,
    note: NoteOption = "",
    config_path: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Show how long conversions take, and change an experiment's window while it runs."""
    import asyncio

    from lagwise.cli import delay_tables
    from lagwise.kafka.control import give_command
    from lagwise.publishing.planning import check_window
    from lagwise.wire.updates import SetWindow

    if action == "set" and duration is None:
        raise UsageError(f"say how long, as in: lagwise window set {experiment} 20m")
    if action in ("auto", "reset") and duration is not None:
        raise UsageError(f"window {action} takes no duration: to fix one, use window set")
    asked_ms = None if duration is None else parse_duration(duration)
    config = read_config(config_path)
    report = report_on(config, experiment)
    state = report["experiments"][experiment]
    if asked_ms is not None:
        check_window(asked_ms, state["horizon_ms"])
    if action == "show":
        shown = _shown(report, experiment, asked_ms, config.join.grace_ms)
        return print_json(shown) if as_json else delay_tables.print_delays(shown)

    setting: Setting = "auto" if action == "auto" else asked_ms
    result = {"experiment": experiment, "dry_run": dry_run, "done": False} | _forecast(
        state, setting
    )
    if dry_run:
        result["what"] = "nothing was changed"
    else:
        command = SetWindow(experiment, setting, **signature(note))
        change = asyncio.run(give_command(config, command))
        result["done"] = change is not None
        result["what"] = change["what"] if change else "queued: the first worker to run will do it"
    return print_json(result) if as_json else delay_tables.print_change(result)


def _shown(
    report: dict[str, Any], name: str, asked_ms: int | None, grace_ms: int
) -> dict[str, Any]:
    from lagwise.tuning.tradeoffs import horizon_choices, window_choices

    state = report["experiments"][name]
    keys = ("window_ms", "window_auto", "horizon_ms", "advice", "delays", "guard")
    return {
        "experiment": name,
        **{key: state.get(key) for key in keys},
        "windows": window_choices(state, asked_ms),
        "horizons": horizon_choices(state, grace_ms),
        "history": [
            change
            for change in report["history"]
            if change["experiment"] == name and change["what"].startswith(("window", "drift"))
        ],
    }


def _forecast(state: dict[str, Any], setting: Setting) -> dict[str, Any]:
    """The window now, and the one that the setting leads to."""
    from lagwise.tuning.tradeoffs import window_choice

    configured = state["window_config"]
    wanted: Any = setting or configured["window_ms"]
    window_ms = wanted
    if wanted == "auto":
        advised_ms = state.get("advice", {}).get("window_ms", state["horizon_ms"])
        window_ms = min(max(advised_ms, configured["min_window_ms"]), configured["max_window_ms"])
    return {
        "auto": wanted == "auto",
        "before": window_choice(state, state["window_ms"]),
        "after": window_choice(state, window_ms),
    }
