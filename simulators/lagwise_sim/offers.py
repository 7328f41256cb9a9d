"""The two steps of a visit in which the user picks the arm: the offer, and then the choice."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lagwise.policies.choosing import draw
from lagwise.rows import MICROS, Array
from lagwise_sim.site import Desk, LocalSite, Site

NO_OFFER = -1


@dataclass(frozen=True)
class Offered:
    """A row for each user."""

    steps: Array
    arms: Array  # places in the experiment's `arms`, or NO_OFFER
    amounts: Array
    originals: list[Any]  # what a client gave


class OfferDesk(Desk[Array, Offered]):
    def from_snapshot(self, site: LocalSite, question: Array) -> Offered:
        policy, parameters, count = site.policy, site.snapshot.parameters, len(question)
        ages_ms = site.start_ms + question - parameters["as_of_ms"]
        offering = np.zeros(count, bool)
        if policy.may_offer(parameters, int(ages_ms[0])):
            offering = np.array([policy.may_offer(parameters, age) for age in ages_ms.tolist()])
        arms = np.full(count, NO_OFFER)
        if offering.any():
            chances = np.tile(parameters["chances"], (offering.sum(), 1))
            arms[offering] = draw(chances, site.rng)[0]
        return Offered(question, arms, offering * parameters["amount_micros"] / MICROS, [])

    def through_client(self, site: Site, client: Any, question: Array) -> Offered:
        offers, arms = [], site.experiment.arms
        for step in question.tolist():
            site.at(step)
            offers.append(client.offer(site.name))
        places = [NO_OFFER if offer.arm is None else arms.index(offer.arm) for offer in offers]
        amounts = np.array([offer.amount for offer in offers])
        return Offered(question, np.array(places), amounts, offers)


@dataclass(frozen=True)
class ChoiceDesk(Desk[Array, Array]):
    """Takes the arms that users picked, and answers with their impressions' ids."""

    offered: Offered

    def from_snapshot(self, site: LocalSite, question: Array) -> Array:
        names = np.array([*site.experiment.arms, None])
        return site.log(
            self.offered.steps,
            arm=names[question].tolist(),
            offer=names[self.offered.arms].tolist(),
            offer_amount=self.offered.amounts,
            phase=[site.snapshot.parameters["phase"]] * len(question),
        )

    def through_client(self, site: Site, client: Any, question: Array) -> Array:
        ids = []
        visits = self.offered.steps.tolist(), self.offered.originals, question.tolist()
        for step, offer, arm in zip(*visits, strict=True):
            site.at(step)
            ids.append(client.record_choice(offer, site.experiment.arms[arm]))
        return np.array(ids)
