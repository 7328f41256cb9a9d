"""Options and output that all commands share."""

import json
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from lagwise.config.schema import Config

DEFAULT_CONFIG = Path("lagwise.toml")
ConfigOption = Annotated[Path, typer.Option("--config", metavar="FILE", help="The config file.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
HostOption = Annotated[str, typer.Option(help="Any but loopback needs a token.")]
TokenFileOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The token, in place of LAGWISE_TOKEN.")
]


def read_config(path: Path) -> "Config":
    """Reading a config imports numpy and every policy, which `--help` must not wait for."""
    from lagwise.config.loading import load_config

    return load_config(path)


def interrupt_on_signals() -> None:
    """SIGINT too, as a shell's background jobs start out ignoring it."""
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)


def print_json(result: object) -> None:
    print(json.dumps(result, indent=2, allow_nan=False))
