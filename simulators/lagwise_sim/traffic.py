"""Simulated visitors for any config, in real time and through the real `Client`.

    python -m lagwise_sim.traffic --config lagwise.toml

An experiment's later arms convert more often and more slowly, so the best is the last to show it.
"""

import heapq
import random
import signal
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Annotated, NamedTuple

import typer

from lagwise.cli.common import DEFAULT_CONFIG, ConfigOption
from lagwise.config.schema import Experiment
from lagwise.durations import wall_ms
from lagwise.policies import policy_for
from lagwise.policies.base import ArmPolicy
from lagwise.serving.client import Client

STEP_S = 0.05
CASH_BACK_SHARE = 0.3


class Habit(NamedTuple):
    rate: float
    mean_delay_ms: float


def habits(experiment: Experiment) -> dict[str, Habit]:
    last = max(len(experiment.arms) - 1, 1)
    return {
        arm: Habit(
            rate=0.04 + 0.08 * (place / last) ** 2,
            mean_delay_ms=experiment.horizon_ms * (0.03 + 0.09 * place / last),
        )
        for place, arm in enumerate(experiment.arms)
    }


class Crowd:
    def __init__(self, client: Client, per_second: float, seed: int | None = None) -> None:
        self.client, self.per_second = client, per_second
        self.habits = {
            name: habits(experiment)
            for name, experiment in client.config.experiments.items()
            if experiment.arms and isinstance(policy_for(experiment), ArmPolicy)
        }
        self._random, self._owed = random.Random(seed), 0.0
        self._later: list[tuple[int, int, Callable[..., object]]] = []
        self._order = count()

    def step(self) -> Counter[str]:
        """A moment of traffic. Returns the arms that were shown."""
        started_s = time.monotonic()
        visits, self._owed = divmod(self._owed + self.per_second * STEP_S, 1)
        shown = Counter(self._visit(name) for name in self.habits for _ in range(int(visits)))
        while self._later and self._later[0][0] <= wall_ms():
            due_ms, _, send = heapq.heappop(self._later)
            send(ts=due_ms)
        time.sleep(max(started_s + STEP_S - time.monotonic(), 0))
        return shown

    def _visit(self, name: str) -> str:
        rng, client = self._random, self.client
        experiment, user = client.config.experiments[name], f"user-{rng.randrange(10**6)}"
        context = {
            feature: rng.choice(kinds)
            if (kinds := experiment.categories.get(feature))
            else rng.random()
            for feature in experiment.features
        }
        decision = client.choose(name, context or None, user=user)
        habit = self.habits[name].get(decision.arm)
        if habit and rng.random() < habit.rate:
            ordered_ms = decision.ts + int(rng.expovariate(1 / habit.mean_delay_ms))
            self._send_at(ordered_ms, partial(client.convert, decision.id, user=user))
            if rng.random() < CASH_BACK_SHARE:
                paid_ms = ordered_ms + experiment.horizon_ms // 10
                self._send_at(paid_ms, partial(client.payout, decision.id, 0.5, user=user))
        return decision.arm

    def _send_at(self, due_ms: int, send: Callable[..., object]) -> None:
        heapq.heappush(self._later, (due_ms, next(self._order), send))


def main(
    config_path: ConfigOption = DEFAULT_CONFIG,
    rate: Annotated[float, typer.Option(min=0, max=20_000, help="Visitors a second.")] = 200,
) -> None:
    """Send simulated visitors to each experiment, until stopped."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Client.from_config(config_path) as client, suppress(KeyboardInterrupt):
        crowd = Crowd(client, rate)
        while True:
            crowd.step()


if __name__ == "__main__":
    typer.run(main)
