"""`lagwise run` as a process: its set-up, its signals and its exit."""

import asyncio
import logging
import os
import shutil
import signal
import sys
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import NoReturn

from lagwise.config.schema import Config
from lagwise.dashboard.server import Dashboard
from lagwise.errors import CacheError, LagwiseError, StoredStateError
from lagwise.kafka.fetching import open_sources
from lagwise.kafka.logs import open_logs
from lagwise.kafka.provisioning import provision, source_topics
from lagwise.web import Guard, listening
from lagwise.worker.cache import claim_cache
from lagwise.worker.frames import use_lean_connections
from lagwise.worker.worker import Worker

log = logging.getLogger(__name__)

# Set across the one restart that follows a wiped cache.
WIPED = "LAGWISE_CACHE_WAS_WIPED"


@dataclass(frozen=True)
class Port:
    """Where the dashboard, the probes and the metrics are served, and to whom."""

    host: str
    number: int
    guard: Guard


def run_worker(config: Config, port: Port | None = None) -> None:
    use_lean_connections()
    asyncio.run(_serve(config, port))


async def _serve(config: Config, port: Port | None) -> None:
    identity = await provision(config)
    async with AsyncExitStack() as stack:
        cache = stack.enter_context(claim_cache(config, identity.id))
        logs = await stack.enter_async_context(open_logs(config.kafka))
        sources = await stack.enter_async_context(open_sources(config.kafka, source_topics(config)))
        worker = Worker(config, logs, sources, cache)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, worker.stop)
        if port:
            server = listening(Dashboard(worker).app(port.guard), port.host, port.number)
            log.info("the dashboard is at %s", await stack.enter_async_context(server))
        log.info("joining %r at %s", config.name, config.kafka.brokers)
        try:
            await worker.run()
        except (CacheError, StoredStateError) as error:
            if WIPED in os.environ:
                _exit(error)
            log.warning("%s; restoring from Kafka", error)
            shutil.rmtree(cache, ignore_errors=True)
            os.execve(sys.executable, sys.orig_argv, os.environ | {WIPED: "1"})
        except Exception as error:
            _exit(error)
        _exit(None)


def _exit(error: Exception | None) -> NoReturn:
    """At once. Flushing producers could hang with the broker away, and nothing unsent matters."""
    if isinstance(error, LagwiseError):
        log.error("%s", error)
    elif error:
        log.error("a bug has stopped this worker; nothing is lost", exc_info=error)
    else:
        log.info("stopped")
    logging.shutdown()
    os._exit(0 if error is None else getattr(error, "exit_code", 1))
