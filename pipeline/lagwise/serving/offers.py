"""`offer` and `record_choice`: the user picks the arm, and lagwise may pay them to pick one."""

from collections.abc import Iterable

from msgspec import Struct

from lagwise.errors import UsageError
from lagwise.policies.choosing import draw
from lagwise.policies.incentives.base import IncentivePolicy
from lagwise.rows import MICROS
from lagwise.serving.base import ClientBase
from lagwise.serving.checks import Id, Time, number, text, time_ms
from lagwise.serving.served import Served, policy_guard
from lagwise.wire.feedback import MAX_AMOUNT

_policy_of = policy_guard(
    IncentivePolicy,  # type: ignore[type-abstract]
    'makes no offers: set policy = "ucb-list" or "at-least-n"',
)


class Offer(Struct, frozen=True, gc=False):
    """`amount` is owed if the user picks `arm`. With nothing on offer they are None and 0."""

    id: str  # of the impression that `record_choice` logs
    arm: str | None
    amount: float
    phase: str
    propensity: float  # of this offer; that of the user's choice is unknown
    version: int
    experiment: str
    user: str | None = None


class Offers(ClientBase):
    def offer(
        self, experiment: str, *, user: Id | None = None, eligible: Iterable[Id] | None = None
    ) -> Offer:
        """What to offer this user, if anything. Nothing is logged until `record_choice`."""
        served = self._served(experiment)
        policy, snapshot = _policy_of(served), served.snapshot
        parameters = snapshot.parameters
        mask = served.reader.menu(eligible).mask
        arm, amount, propensity = None, 0.0, 1.0
        if self._may_offer(served):
            chances = parameters["chances"][None] * (1 if mask is None else mask)
            if chances.any():
                places, propensities = draw(chances / chances.sum(), self._rng)
                arm, propensity = snapshot.experiment.arms[places[0]], float(propensities[0])
                amount = parameters["amount_micros"] / MICROS
        phase = parameters.get("phase", policy.first_phase().value)
        id, user = self._new_id(), self._user(user)
        return Offer(id, arm, amount, phase, propensity, snapshot.version, experiment, user)

    def record_choice(self, offer: Offer, arm: Id, *, ts: Time | None = None) -> str:
        """Logs the arm that the user picked, offered or not, and returns the impression's id."""
        served, now_ms = self._served(offer.experiment), self._now_ms()
        _policy_of(served)
        arm, amount = text("arm", arm), number("amount", offer.amount, MAX_AMOUNT)
        if amount < 0:
            raise UsageError("an offer's `amount` cannot be negative: pass what `offer` gave")
        self._log_impression(
            served,
            offer.id,
            ts=time_ms(ts, now_ms),
            arm=arm,
            version=int(number("version", offer.version, 2**53)),
            user=offer.user,
            offer=None if offer.arm is None else text("offer", offer.arm),
            offer_amount=amount,
            offer_propensity=offer.propensity,
            phase=offer.phase,
        )
        if arm == offer.arm:
            with (process := self._process()).lock:
                process.promises[offer.experiment].add(now_ms, round(amount * MICROS))
        return offer.id

    def _may_offer(self, served: Served) -> bool:
        """A live publisher may be working from old sums, so both ages count."""
        process, snapshot, now_ms = self._process(), served.snapshot, self._now_ms()
        with process.lock:
            promises = process.promises[snapshot.name]
            if (as_of_ms := snapshot.parameters.get("as_of_ms")) is None:
                # The stream has no clock before its first impression, which may be one of these.
                as_of_ms = promises.oldest_ms(now_ms)
            promises.forget_before(as_of_ms)
            promised_micros = promises.total_micros
        age_ms = now_ms - min(as_of_ms, snapshot.stamp_ms)
        return _policy_of(served).may_offer(snapshot.parameters, age_ms, promised_micros)
