"""`lagwise demo`."""

from typing import Annotated

import typer

from lagwise.cli.common import JsonOption, interrupt_on_signals, print_json


def demo(
    seconds: Annotated[float, typer.Option(min=1, help="How long visitors keep coming.")] = 45,
    as_json: JsonOption = False,
) -> None:
    """Watch a bandit learn from delayed rewards, on a local Kafka."""
    from lagwise.cli.report_tables import print_report
    from lagwise_sim.demo import run_demo

    interrupt_on_signals()
    report = run_demo(seconds)
    if as_json:
        print_json(report)
    else:
        print_report(report)
