"""`lagwise simulate`."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lagwise.cli.common import JsonOption, print_json, read_config
from lagwise.errors import UsageError

if TYPE_CHECKING:
    from lagwise_sim.pool import Planner
    from lagwise_sim.runner import Progress, Result
    from lagwise_sim.trial import Trial

DEFAULT_SEEDS = 5


def _option(name: str, metavar: str, meaning: str, **limits: Any) -> Any:
    return typer.Option(name, metavar=metavar, help=meaning, show_default=False, **limits)


def simulate(
    scenario: Annotated[
        str | None,
        typer.Argument(help="A name, module:Class or FILE.py. Leave it out for a list of them."),
    ] = None,
    policies: Annotated[
        list[str] | None,
        _option("--policy", "P", "NAME, or NAME:K=V,K=V. Repeat it to compare policies."),
    ] = None,
    steps: Annotated[int | None, _option("--steps", "N", "The length of each run.")] = None,
    seeds: Annotated[
        int | None,
        _option(
            "--seeds", "N", "Runs of each policy: 5, or 1 with --out or --kafka.", min=1, max=10_000
        ),
    ] = None,
    delay: Annotated[
        str | None, _option("--delay", "LAW", 'In steps, as in 500 or "geometric(0.002)".')
    ] = None,
    changes: Annotated[
        list[str] | None,
        _option("--set", "K=V", "A scenario's setting, a policy's option or an experiment's key."),
    ] = None,
    out: Annotated[
        Path | None, _option("--out", "DIR", "Write the first run's events and config here.")
    ] = None,
    kafka: Annotated[
        bool, typer.Option("--kafka", help="Go through Client, Kafka and a worker, in real time.")
    ] = False,
    config_path: Annotated[
        Path | None, _option("--config", "FILE", "With --kafka: its brokers, not a local one.")
    ] = None,
    html: Annotated[Path | None, _option("--html", "FILE", "Write a page with plots.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Try policies on simulated users."""
    from lagwise.config.changes import parse_changes
    from lagwise.config.loading import config_from
    from lagwise_sim.pool import planner

    if scenario is None:
        return _list_scenarios(as_json)
    if kafka and out:
        raise UsageError("--out records in-process runs: leave out --kafka, or --out")
    if html and (html.is_dir() or not html.parent.is_dir()):
        raise UsageError(f"cannot write {html}: give --html a file in a directory that exists")
    flags = {key: value for key, value in (("steps", steps), ("delay", delay)) if value is not None}
    plan = planner(scenario, policies or (), parse_changes(changes or ()) | flags)
    trials = plan()
    for trial in trials:
        config_from(trial.start(0)[1])  # so that a mistake is told before the long wait
    seeds = seeds or (1 if kafka or out else DEFAULT_SEEDS)
    if kafka:
        results = _run_on_kafka(trials, seeds, config_path)
    else:
        results = _run_locally(plan, trials, seeds, out)
    return _present(scenario, results, html, as_json)


def _run_locally(
    plan: "Planner", trials: "list[Trial]", seeds: int, out: Path | None
) -> "list[Result]":
    """The first run is made here: it may be recorded, and it tells how long the rest will take."""
    from lagwise_sim.pool import run_all
    from lagwise_sim.recording import recording
    from lagwise_sim.runner import Result, run_locally

    jobs = [(place, seed) for place in range(len(trials)) for seed in range(seeds)]
    with _progress(trials, seeds) as progress:
        started_s = time.monotonic()
        with recording(out, trials[0].start(0)[1]) if out else nullcontext() as recorder:
            runs = [run_locally(trials[0], 0, progress, recorder)]
        runs += run_all(plan, jobs[1:], time.monotonic() - started_s, progress)
    results = [Result(trial, runs[n * seeds : (n + 1) * seeds]) for n, trial in enumerate(trials)]
    if out:
        _tell(f"wrote the events of {trials[0].label}, seed 0, to {out}")
    return results


def _run_on_kafka(trials: "list[Trial]", seeds: int, config_path: Path | None) -> "list[Result]":
    from lagwise_sim.live import fresh_name, local_kafka, run_live
    from lagwise_sim.runner import Result

    results = [Result(trial, []) for trial in trials]
    with ExitStack() as stack:
        progress = stack.enter_context(_progress(trials, seeds))
        cluster = read_config(config_path) if config_path else stack.enter_context(local_kafka())
        for trial, result in zip(trials, results, strict=True):
            for seed in range(seeds):
                name = fresh_name(cluster)
                _tell(f"{trial.label}, seed {seed}: topics {name}.* at {cluster.kafka.brokers}")
                result.runs.append(run_live(trial, seed, cluster, name, progress))
    return results


@contextmanager
def _progress(trials: "list[Trial]", seeds: int) -> "Iterator[Progress]":
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    with progress.Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        total = seeds * sum(trial.settings.steps for trial in trials)
        task = bar.add_task("simulating", total=total)
        yield lambda steps: bar.advance(task, steps)


def _present(scenario: str, results: "list[Result]", html: Path | None, as_json: bool) -> None:
    from lagwise.cli.tables import plain, print_parts, table
    from lagwise_sim.comparison import comparison_json, comparison_page, comparison_table, method

    if as_json:
        print_json(comparison_json(scenario, results))
    else:
        figures = comparison_table(results)
        print_parts([plain(f"{scenario}: {method(results)}"), table(figures.header, figures.rows)])
    if html:
        try:
            html.write_text(comparison_page(scenario, results), "utf-8")
        except OSError as error:
            raise UsageError(f"cannot write {html}: {error.strerror}. Name another file") from None


def _list_scenarios(as_json: bool) -> None:
    from lagwise_sim.scenarios import catalogue

    scenarios = catalogue()
    if as_json:
        return print_json(scenarios)
    for name, about in scenarios.items():
        settings = " ".join(
            f"{key}={json.dumps(value, separators=(',', ':'))}"
            for key, value in about["settings"].items()
        )
        print(f"{name}\n  {about['summary']}\n  policies: {', '.join(about['policies'])}")
        print(
            fill(f"  settings: {settings}", 100, subsequent_indent=" " * 12, break_on_hyphens=False)
        )
    return None


def _tell(message: str) -> None:
    print(message, file=sys.stderr)
