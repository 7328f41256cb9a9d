"""What an operator needs to know to roll back or rebuild, and which ranges a rebuild can reach."""

from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from lagwise.durations import format_instant
from lagwise.errors import UsageError
from lagwise.plan import BEGINNING_MS
from lagwise.policies.base import Evidence
from lagwise.publishing.track import Track
from lagwise.wire.updates import Rebuild, ShardReport


def describe_brakes(
    track: Track, evidence: Evidence, reports: Collection[ShardReport]
) -> dict[str, Any]:
    own = track.name, track.plan.model.generation
    ledgers = [e for r in reports for e in r.ledgers if (e.experiment, e.generation) == own]
    return {
        "fitted_ms": track.fitted_ms if track.snapshot else None,
        "kept": [{"version": each.version, "stamp_ms": each.stamp_ms} for each in track.past],
        "without": [list(pair) for pair in track.plan.excluded],
        "rebuilding": not evidence.complete,
        "restarted": any(ledger.restarted for ledger in ledgers),
        "remembered_from_ms": remembered_from_ms(track, reports),
    }


def remembered_from_ms(track: Track, reports: Collection[ShardReport]) -> int:
    """Every shard still holds every impression from this time on."""
    floors_ms = [report.floor_ms - track.plan.model.experiment.horizon_ms for report in reports]
    return max([BEGINNING_MS, *floors_ms])


def by_impression(command: Rebuild, track: Track, reports: Collection[ShardReport]) -> Rebuild:
    """The command with a range of impression times that the shards can take out."""
    if command.without is None:
        return command
    first_ms, last_ms = command.without
    if first_ms > last_ms:
        raise UsageError("the range ends before it starts: give the earlier time first")
    model, oldest_ms = track.plan.model, remembered_from_ms(track, reports)
    if command.feedback_too:
        # All that could have had such feedback. Dropping only those that did would leave the
        # failures in and take the successes out.
        first_ms = max(first_ms - model.experiment.horizon_ms, BEGINNING_MS)
        last_ms += model.skew_ms
    if BEGINNING_MS < first_ms < oldest_ms:
        raise UsageError(
            f"that needs the impressions from {format_instant(first_ms)} on, but those before "
            f"{format_instant(oldest_ms)} are forgotten. Give a later range; or give `start` as "
            "its first time, to drop all that was learnt until its end"
        )
    return replace(command, without=(first_ms, last_ms), feedback_too=False)
