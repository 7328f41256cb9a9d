"""What each family of policies adds to a workload's events: the fields that its `Client` logs.

They follow from the impression's number, and so leave the workload's random draws alone.
"""

from typing import Any

import numpy as np

from lagwise.rows import Array

Event = dict[str, Any]


class Arms:
    """One arm an impression, and nothing more."""

    def __init__(self, arms: list[str], contextual: bool) -> None:
        self.arms, self.contextual = arms, contextual

    def settings(self) -> dict[str, Any]:
        return {"policy": "linucb" if self.contextual else "thompson"}

    def impression(self, number: int, event: Event) -> Event:
        return event

    def conversion(self, cause: int, event: Event) -> Event:
        return event

    def abandons(self, causes: Array) -> Array:
        """Marks the impressions whose feedback is an unsubscribe."""
        return np.zeros(len(causes), bool)

    def paid(self, impressions: int) -> range:
        """The impressions that a payout follows."""
        return range(0)


class Journeys(Arms):
    """Journeys of one to four messages, in turn."""

    PLACES = tuple((size, place + 1) for size in range(1, 5) for place in range(size))
    ABANDON_EVERY = 7

    def settings(self) -> dict[str, Any]:
        return {"policy": "cascade-glm" if self.contextual else "cascade-thompson"}

    def impression(self, number: int, event: Event) -> Event:
        frequency, position = self.PLACES[number % len(self.PLACES)]
        event["journey"] = f"{number - position + 1:032x}"
        event |= {"frequency": frequency, "frequency_propensity": 0.25, "position": position}
        if self.contextual:
            event |= {"click_logit": event["context"][0] - 2.5, "stay_logit": 5 - frequency / 2}
        return event

    def conversion(self, cause: int, event: Event) -> Event:
        return event if cause % self.ABANDON_EVERY else event | {"kind": "abandon"}

    def abandons(self, causes: Array) -> Array:
        return causes % self.ABANDON_EVERY == 0


class Incentives(Arms):
    """Half the users get an offer, and half of those take it and are paid."""

    AMOUNT = 2.5

    def settings(self) -> dict[str, Any]:
        return {"policy": "ucb-list", "options": {"incentive": self.AMOUNT, "budget": 1e9}}

    def impression(self, number: int, event: Event) -> Event:
        picked = event["arm"]
        offer = (picked, self.arms[picked == self.arms[0]], None, None)[number % 4]
        event["offer_propensity"] = event.pop("propensity")
        event |= {"offer_amount": self.AMOUNT if offer else 0.0, "phase": "explore"}
        return event | {"offer": offer} if offer else event

    def paid(self, impressions: int) -> range:
        return range(0, impressions, 4)


class Slates(Arms):
    """Slates of three, as an epoch's menu has them: the two leaders, and one arm on trial."""

    EPOCH_IMPRESSIONS = 250_000

    def settings(self) -> dict[str, Any]:
        return {"policy": "cbarbar", "options": {"slate_size": 3}}

    def impression(self, number: int, event: Event) -> Event:
        del event["arm"]
        epoch = 1 + number // self.EPOCH_IMPRESSIONS
        return event | {"slate": self._slate(number), "epoch": epoch, "slot": 2}

    def conversion(self, cause: int, event: Event) -> Event:
        return event | {"arm": self._slate(cause)[cause % 3]}

    def _slate(self, number: int) -> list[str]:
        return [*self.arms[:2], self.arms[2 + number % (len(self.arms) - 2)]]


FAMILIES = {"arms": Arms, "journeys": Journeys, "incentives": Incentives, "slates": Slates}
