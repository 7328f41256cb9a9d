"""`lagwise reread`."""

from typing import Annotated

import typer

from lagwise.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption, read_config
from lagwise.cli.orders import NoteOption, announce, signature


def reread(
    topic: Annotated[str, typer.Argument(metavar="TOPIC")],
    lost: Annotated[
        bool,
        typer.Option("--lost", help="Only the partitions whose unread records Kafka has deleted."),
    ] = False,
    note: NoteOption = "",
    config_path: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Read an event topic again from its start, after it was recreated or lost records.

    An event that was read before counts again: as a duplicate if it is still remembered, and
    otherwise as stale or unmatched. This cannot be undone.
    """
    import asyncio

    from lagwise.kafka.control import give_command
    from lagwise.kafka.rereading import partitions_to_reread
    from lagwise.wire.updates import Reread

    config = read_config(config_path)
    command = Reread(asyncio.run(partitions_to_reread(config, topic, lost)), **signature(note))
    # The workers have usually stopped, so no answer is worth a long wait.
    announce(asyncio.run(give_command(config, command, wait_s=3)), as_json)
