"""`lagwise serve`."""

import sys
from typing import Annotated

import typer

from lagwise.cli.common import DEFAULT_CONFIG, ConfigOption, HostOption, TokenFileOption


def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8080,
    host: HostOption = "127.0.0.1",
    token_file: TokenFileOption = None,
    buffer_mib: Annotated[
        int, typer.Option(min=1, help="Memory for each kind of event while Kafka is away.")
    ] = 64,
    drain_seconds: Annotated[
        float, typer.Option(min=0, max=3600, help="How long to keep delivering after SIGTERM.")
    ] = 25,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Make decisions and log events over HTTP."""
    import asyncio
    import logging

    from lagwise.serving.client import Client
    from lagwise.serving.http.node import Node, serve_until_stopped
    from lagwise.web import Guard

    def announce(url: str) -> None:
        print(f"Serving on {url}, as described at {url}/openapi.json", file=sys.stderr, flush=True)

    guard = Guard(host, token_file)
    logging.getLogger("lagwise").addHandler(logging.StreamHandler())
    client = Client.from_config(config, buffer_bytes=buffer_mib * 2**20, raise_when_full=True)
    try:
        asyncio.run(serve_until_stopped(Node(client, guard), host, port, announce))
    finally:
        client.close(drain_seconds)
