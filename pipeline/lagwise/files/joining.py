"""Files through the same join as the worker's."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from shutil import rmtree
from typing import Any

import numpy as np
from msgspec.structs import replace

from lagwise.config.schema import Config, Experiment
from lagwise.files.reading import BATCH_EVENTS, EventFiles, Progress, quiet, read_files
from lagwise.files.rejected import Rejected, RejectSink
from lagwise.files.request import Request
from lagwise.files.settings import settings_for
from lagwise.local import MILLISECONDS, LocalPipeline
from lagwise.publishing.planning import starting_window_ms
from lagwise.storage.blobs import Store
from lagwise.tuning.advice import MIN_CONVERSIONS, Advisor

# With fewer events than this, everything stays in memory.
SPILL_EVENTS = 1_000_000


@dataclass(frozen=True)
class Joined:
    """`pipeline.shard.labelled()` yields every impression: nothing has been forgotten."""

    files: EventFiles
    config: Config  # with the windows, features and categories that were used
    pipeline: LocalPipeline
    rejected: Rejected

    def report(self) -> dict[str, Any]:
        files, report = self.files, self.pipeline.report()
        del report["pipeline"], report["history"]
        for name, experiment in report["experiments"].items():
            if files.staged.outcome == "reward":
                experiment.pop("advice", None)
                experiment["delays"] |= {"doubt": "`reward` gives no delays", "curves": None}
            elif "advice" not in experiment and (advice := self._final_advice(name)):
                experiment["advice"], experiment["delays"]["doubt"] = advice, None
        return report | {
            "after_as_of": sum(files.after_as_of.values()),
            "files": {
                "first_ms": files.first_ms,
                "as_of_ms": files.as_of_ms,
                "after_as_of": files.after_as_of,
                "filtered_out": files.staged.left_out,
                "rejects": self.rejected.listed(),
            },
        }

    def _final_advice(self, name: str) -> dict[str, Any] | None:
        """It is never too early for advice when the horizon is all the data there will be."""
        experiment, publisher = self.config.experiments[name], self.pipeline.publisher
        if experiment.horizon_ms != self.files.span_ms:
            return None
        evidence = publisher.evidence(name)
        counts = publisher.state.tracks[name].tuner.sums.counts(evidence)
        live = np.ones(len(evidence.arms), bool)
        advisor = Advisor.of(evidence.arms, counts, live, experiment.horizon_ms)
        enough = round(advisor.pooled.conversions[0]) >= MIN_CONVERSIONS
        return advisor.advice(experiment.capture) if enough else None


@contextmanager
def join_files(
    request: Request, progress: Progress = quiet, sink: RejectSink | None = None
) -> Iterator[Joined]:
    """The result can be used only inside the `with` block. `sink` gets every reject."""
    with read_files(request, progress) as files, ExitStack() as stack:
        config = settings_for(files)
        automatic = [name for name, each in config.experiments.items() if each.window_ms == "auto"]
        config = _with(config, {n: starting_window_ms(config.experiments[n]) for n in automatic})
        if automatic and files.staged.outcome != "reward":
            # A window is never retroactive, so the advice must be known before the join.
            with ExitStack() as trial:
                part = trial.enter_context(files.converting())
                measured = _join(part, config, partial(progress, "measuring"), trial, None)
                report = measured.report()["experiments"]
            advised = {n: _advised_ms(config.experiments[n], report[n]) for n in automatic}
            config = _with(config, advised)
        yield _join(files, config, partial(progress, "joining"), stack, sink)


def _advised_ms(experiment: Experiment, report: dict[str, Any]) -> int:
    widest_ms: int = report["window_ms"]
    advised_ms: int = report.get("advice", {}).get("window_ms", widest_ms)
    return min(max(advised_ms, experiment.min_window_ms), widest_ms)


def _with(config: Config, windows: dict[str, int]) -> Config:
    changed = {n: replace(config.experiments[n], window_ms=ms) for n, ms in windows.items()}
    return replace(config, experiments=config.experiments | changed)


def _join(
    files: EventFiles,
    config: Config,
    progress: Callable[[int, int], None],
    stack: ExitStack,
    sink: RejectSink | None,
) -> Joined:
    store = _disk_store(files, stack) if files.count > SPILL_EVENTS else None
    pipeline, rejected = LocalPipeline(config, store=store), Rejected(sink)

    def flush() -> None:
        rejected.add(pipeline.apply(pipeline.builder.take(0, files.sources, ordered=False)).rejects)

    for rows in files.unreadable():
        for kind, reason, origin in rows:
            pipeline.builder.refuse(kind, reason, origin)
        flush()
    done = 0
    for batch in files.batches(config, BATCH_EVENTS):
        progress(done, files.count)
        for kind, columns, origins in batch:
            pipeline.builder.add(kind, columns, origins, MILLISECONDS, now_ms=None)
            done += len(origins)
        flush()
        reached_ms = max(int(each.columns["ts"][-1]) for each in batch)
        rejected.add(pipeline.advance(min(reached_ms, files.as_of_ms), expire=False).rejects)
        if store:
            pipeline.spill()
    end_ms = files.as_of_ms
    if files.staged.outcome == "reward":
        # Each reward is final, so no window is still open.
        end_ms += 1 + max(each.horizon_ms for each in config.experiments.values())
    rejected.add(pipeline.finish(end_ms).rejects)
    return Joined(files, config, pipeline, rejected)


def _disk_store(files: EventFiles, stack: ExitStack) -> Store:
    from lagwise.storage.rocks import RocksStore

    store = RocksStore(files.folder / "ledger")
    stack.callback(rmtree, store.path)
    stack.callback(store.close)
    return store
