"""Turns advice, which moves with every step, into a window that seldom does.

The window goes to the advised bound. It grows at once, but only when some arm's estimate has
passed it or there is no advice. It shrinks only after the advice has stayed well below it.
"""

from msgspec import Struct

from lagwise.config.schema import Experiment
from lagwise.tuning.advice import Advisor

# Advice below this share of the window, for this share of the horizon, shrinks the window.
SHRINKING = ((0.8, 1 / 4), (0.5, 1 / 16))


class Steering(Struct):
    low_since_ms: int | None = None  # the advice has been well below the window since then
    highest_ms: int = 0  # the highest advice in that time

    def next_window(
        self, advisor: Advisor, experiment: Experiment, window_ms: int, now_ms: int
    ) -> tuple[int, str] | None:
        """A better window, and why."""
        capture, shortest_ms = experiment.capture, experiment.min_window_ms
        longest_ms = experiment.longest_window_ms
        doubt = advisor.doubt(capture)
        advised_ms = longest_ms if doubt else advisor.window_ms(capture)
        wanted_ms = min(max(advised_ms, shortest_ms), longest_ms)
        if not shortest_ms <= window_ms <= longest_ms:
            changes = True
        elif wanted_ms > SHRINKING[0][0] * window_ms:
            self.low_since_ms = None
            changes = wanted_ms > window_ms and (
                doubt is not None or advisor.slowest_ms(capture) > window_ms
            )
        else:
            if self.low_since_ms is None:
                self.low_since_ms, self.highest_ms = now_ms, 0
            self.highest_ms = max(self.highest_ms, wanted_ms)
            changes = any(
                self.highest_ms <= share * window_ms
                and now_ms - self.low_since_ms >= horizons * experiment.horizon_ms
                for share, horizons in SHRINKING
            )
        if not changes:
            return None
        self.low_since_ms = None
        if advised_ms != wanted_ms:
            return wanted_ms, f"held to {'max' if advised_ms > wanted_ms else 'min'}_window"
        return wanted_ms, doubt or f"captures {capture:.0%} on every arm"
