"""Checks the earliest events of some files."""

from lagwise.config.schema import KINDS
from lagwise.diagnosis.events import check_events
from lagwise.diagnosis.findings import Finding, Sample
from lagwise.errors import UsageError
from lagwise.files.layout import Layout
from lagwise.files.reading import EventFiles, Progress, read_files
from lagwise.files.request import Request
from lagwise.files.settings import settings_for
from lagwise.local import MILLISECONDS, LocalPipeline

SAMPLE_EVENTS = 500_000


def check_files(request: Request, progress: Progress) -> list[Finding]:
    """A wrong option or path is the command's fault, and raises. A wrong file is a finding."""
    for kind in KINDS:
        Layout(request, kind)
        request.paths(kind)
    try:
        with read_files(request, progress) as files:
            return _check(files)
    except UsageError as error:
        return [Finding("trouble", "format", str(error))]


def _check(files: EventFiles) -> list[Finding]:
    config, sample = settings_for(files), Sample()
    builder = LocalPipeline(config).builder
    taken = 0
    for batch in files.batches(config):
        for kind, columns, origins in batch:
            builder.add(kind, columns, origins, MILLISECONDS, now_ms=None)
            taken += len(origins)
        if taken >= SAMPLE_EVENTS:
            break
    # As large a part of the bad rows as of the others.
    every = max(round(files.count / max(taken, 1)), 1)
    for rows in files.unreadable():
        for kind, reason, origin in rows[::every]:
            builder.refuse(kind, reason, origin)
    sample.add(builder.take(0, files.sources))
    findings = list(check_events(sample, config, "line"))
    for kind in KINDS:
        if getattr(files.request, kind) and not sample.counts[kind]:
            said = f"the first {taken:,} events have no {kind} among them"
            advice = "check the file, its times and any filter"
            findings.append(Finding("trouble", "format", f"{said}: {advice}"))
    return findings
