"""`lagwise run`."""

from pathlib import Path
from typing import Annotated

import typer

from lagwise.cli.common import (
    DEFAULT_CONFIG,
    ConfigOption,
    HostOption,
    TokenFileOption,
    read_config,
)
from lagwise.logs import LogFormat, start_logging


def run(
    config_path: ConfigOption = DEFAULT_CONFIG,
    data_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The local cache, in place of data_dir.")
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="Serve the dashboard, probes and metrics here."),
    ] = None,
    host: HostOption = "127.0.0.1",
    token_file: TokenFileOption = None,
    log_format: Annotated[
        LogFormat, typer.Option(help="auto is JSON unless stderr is a terminal.")
    ] = LogFormat.AUTO,
) -> None:
    """Run one worker; start more to scale."""
    import logging

    from msgspec.structs import replace

    from lagwise.config.loading import require_experiments

    config = read_config(config_path)
    require_experiments(config)
    if data_dir:
        config = replace(config, data_dir=str(data_dir))
    start_logging(log_format, config.name)
    # Faust's services log under the names of our subclasses.
    for name in ("lagwise.worker.app", "lagwise.worker.tables"):
        logging.getLogger(name).setLevel(logging.CRITICAL)

    from lagwise.web import Guard
    from lagwise.worker.process import Port, run_worker

    run_worker(config, None if port is None else Port(host, port, Guard(host, token_file)))
