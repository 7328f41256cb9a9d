"""`lagwise broker`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from lagwise.cli.common import interrupt_on_signals


def broker(
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port on 127.0.0.1; 0 takes a free one.")
    ] = 9092,
    directory: Annotated[
        Path, typer.Option("--dir", metavar="DIR", help="Where Kafka keeps its topics.")
    ] = Path(".lagwise-broker"),
) -> None:
    """Run a real single-node Apache Kafka on this machine, until Ctrl-C."""
    from lagwise.broker import LocalBroker

    interrupt_on_signals()
    with suppress(KeyboardInterrupt), LocalBroker(directory, port) as kafka:
        print(f"Kafka is ready at {kafka.address}, with its data in {directory}", flush=True)
        kafka.wait()
