"""The `lagwise` command. Command modules import their heavy parts inside the command, so that
`--help` and the light commands start quickly."""

import os
import sys
from io import TextIOWrapper
from typing import Annotated

import typer

from lagwise.cli.brakes import freeze, history, resume, rollback
from lagwise.cli.broker import broker
from lagwise.cli.check import check
from lagwise.cli.demo import demo
from lagwise.cli.evaluate import evaluate
from lagwise.cli.join import join
from lagwise.cli.rebuild import rebuild
from lagwise.cli.replay import replay
from lagwise.cli.reread import reread
from lagwise.cli.run import run
from lagwise.cli.serve import serve
from lagwise.cli.simulate import simulate
from lagwise.cli.status import status
from lagwise.cli.trace import trace
from lagwise.cli.window import window
from lagwise.errors import LagwiseError

app = typer.Typer(
    help="Join delayed rewards on Kafka, and serve bandit policies that learn from them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

# Commands, in the order that --help lists them.
app.command()(demo)
app.command()(broker)
app.command()(run)
app.command()(status)
app.command()(window)
app.command()(join)
app.command()(replay)
app.command()(check)
app.command()(simulate)
app.command()(evaluate)
app.command()(serve)
app.command()(freeze)
app.command()(resume)
app.command()(rollback)
app.command()(rebuild)
app.command()(history)
app.command()(trace)
app.command()(reread)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"lagwise {version('lagwise')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # The matrices are small, so more threads would only spin around them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, TextIOWrapper):
        # Users' names may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except LagwiseError as error:
        print(f"lagwise: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
