"""`start_journey` and `next_message`: how many messages a user gets, when, and which."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct

from lagwise.errors import UsageError
from lagwise.features import Context
from lagwise.policies.base import Requests
from lagwise.policies.choosing import bucket_of, chance_of
from lagwise.policies.journeys.base import JourneyPolicy
from lagwise.rows import Array
from lagwise.serving.base import ClientBase
from lagwise.serving.checks import Id, text
from lagwise.serving.decisions import BUCKET_NAMES, Decision
from lagwise.serving.picking import EVERY_ARM, ArmFeatures, Menu, read_context
from lagwise.serving.served import Served, policy_guard
from lagwise.statistics.journeys import MAX_FREQUENCY
from lagwise.wire.impressions import BUCKETS

_policy_of = policy_guard(
    JourneyPolicy,  # type: ignore[type-abstract]
    'plans no journeys: set policy = "cascade-ucb" or "cascade-glm"',
)


class JourneyFields(Struct, frozen=True, omit_defaults=True):
    """What a journey holds. It has been in the caller's store, so it is checked at every use."""

    id: str
    experiment: str
    frequency: Annotated[int, Meta(ge=1, le=MAX_FREQUENCY)]
    frequency_propensity: Annotated[float, Meta(gt=0, le=1 + 1e-6)]
    next_at: int | None
    sent: Annotated[list[str], Meta(max_length=MAX_FREQUENCY)]
    user: str | None = None
    bucket: str | None = None
    context: list[Any] | dict[str, Any] | None = None
    arm_features: dict[str, Any] | None = None


class Journey(dict[str, Any]):
    """One user's messages, as a plain map: `json.dumps` stores it, and `next_message` takes what
    `json.loads` gives back."""

    @property
    def id(self) -> str:
        return str(self["id"])

    @property
    def frequency(self) -> int:
        """How many messages it has in all."""
        return int(self["frequency"])

    @property
    def next_at(self) -> int | None:
        """When the next message is due, in milliseconds since 1970; None once it is over."""
        return None if self["next_at"] is None else int(self["next_at"])

    @property
    def sent(self) -> list[str]:
        return list(self["sent"])

    def end(self) -> None:
        """For a user who has clicked or unsubscribed."""
        self["next_at"] = None


class Journeys(ClientBase):
    def start_journey(
        self,
        experiment: str,
        context: Context | None = None,
        *,
        user: Id | None = None,
        arm_features: ArmFeatures | None = None,
        id: Id | None = None,
    ) -> Journey:
        """Picks the user's frequency. Nothing is logged until the first message, which is due now.

        With an `id` of your own, starting again gives the same journey.
        """
        served = self._served(experiment)
        policy, snapshot = _policy_of(served), served.snapshot
        id, user = self._new_id() if id is None else text("id", id), self._user(user)
        text("id", _message_id(experiment, id, MAX_FREQUENCY))
        seed = _message_id(experiment, id, 0)
        bucket = bucket_of(snapshot, user, chance_of(f"{seed}:bucket"))
        requests, context = _requests(served, context, arm_features, EVERY_ARM)
        chances = policy.frequency_chances(snapshot.parameters, requests, bucket)[0]
        place, by_arm = _pick(chances, seed), None
        if requests.z is not None and arm_features is not None:
            by_arm = dict(zip(snapshot.experiment.arms, requests.z[0].tolist(), strict=True))
        fields = JourneyFields(
            id=id,
            experiment=experiment,
            frequency=place + 1,
            frequency_propensity=float(chances[place]),
            next_at=self._now_ms(),
            sent=[],
            user=user,
            bucket=BUCKET_NAMES[bucket] if snapshot.experiment.buckets else None,
            context=context,
            arm_features=by_arm,
        )
        return Journey(msgspec.to_builtins(fields, enc_hook=lambda number: number.item()))

    def next_message(
        self,
        journey: dict[str, Any],
        *,
        eligible: Iterable[Id] | None = None,
        arm_features: ArmFeatures | None = None,
    ) -> Decision | None:
        """Logs the message that is due and updates `journey`, which you then store again.

        None means that the journey is over, that `next_at` has not come, or that every eligible
        message has been sent. A retry from the stored journey gives the same id.
        """
        fields, now_ms = _read(journey), self._now_ms()
        served = self._served(fields.experiment)
        policy, arms = _policy_of(served), served.snapshot.experiment.arms
        menu = served.reader.menu(eligible)
        if arm_features is None and (arm_features := fields.arm_features):
            # A message that is newer than the journey has no features in it.
            known = tuple(arm for arm in menu.arms or arms if arm in arm_features)
            if not known:
                return None
            menu = menu if known == arms else served.reader.menu(known)
        if len(fields.sent) >= fields.frequency or set(arms).issubset(fields.sent):
            journey["next_at"] = None
        due = journey["next_at"] is not None and journey["next_at"] <= now_ms
        if not due or set(menu.arms or arms).issubset(fields.sent):
            return None
        decision = self._send_message(served, fields, menu, arm_features, now_ms)
        journey["sent"] = [*fields.sent, decision.arm]
        more = len(journey["sent"]) < fields.frequency
        gap_ms = int(policy.gaps_ms(np.array(fields.frequency)))
        journey["next_at"] = now_ms + gap_ms if more else None
        return decision

    def _send_message(
        self,
        served: Served,
        journey: JourneyFields,
        menu: Menu,
        arm_features: ArmFeatures | None,
        now_ms: int,
    ) -> Decision:
        policy, snapshot = _policy_of(served), served.snapshot
        arms, parameters = snapshot.experiment.arms, snapshot.parameters
        position, frequencies = len(journey.sent) + 1, np.array([journey.frequency])
        id = _message_id(snapshot.name, journey.id, position)
        requests, context = _requests(served, journey.context, arm_features, menu, journey.sent)
        z = requests.z if policy.contextual else None
        sent, bucket = np.isin([arms], journey.sent), BUCKETS[journey.bucket or ""]
        chances = policy.message_chances(parameters, requests, frequencies, sent, bucket)[0]
        place = _pick(chances, id)
        decision = Decision(
            id=id,
            arm=arms[place],
            propensity=float(chances[place]),
            version=snapshot.version,
            experiment=snapshot.name,
            ts=now_ms,
            user=journey.user,
            context=context,
            eligible=menu.arms,
            bucket=journey.bucket,
            arm_features=None if z is None else z[0, place].tolist(),
        )
        extras = policy.extra_fields(parameters, requests, frequencies, np.array([place]))
        logged = msgspec.structs.asdict(decision)
        logged.update((name, float(column[0])) for name, column in extras.items())
        self._log_impression(
            served,
            **logged,
            journey=journey.id,
            frequency=journey.frequency,
            frequency_propensity=journey.frequency_propensity,
            position=position,
        )
        return decision


def _read(journey: Mapping[str, Any]) -> JourneyFields:
    try:
        fields = msgspec.convert(journey, JourneyFields)
        if (fields.bucket or "") not in BUCKETS:
            raise msgspec.ValidationError("its `bucket` is unknown")
    except msgspec.ValidationError as error:
        raise UsageError(f"this is no journey ({error}): pass what `start_journey` gave") from None
    return fields


def _requests(
    served: Served,
    context: Context | None,
    arm_features: ArmFeatures | None,
    menu: Menu,
    sent: Sequence[str] = (),
) -> tuple[Requests, Any]:
    """The request, and its context as it is logged."""
    policy, x, logged = served.policy, None, None
    if policy.features.names and (context is not None or policy.contextual):
        values, logged = read_context(policy.features, context)
        x = np.array([values], np.float32)
    planned = menu
    if menu.arms and isinstance(arm_features, Mapping):
        # A plan counts the messages already sent, eligible or not.
        planned = served.reader.menu((*menu.arms, *(arm for arm in sent if arm in arm_features)))
    z = served.reader.arm_values(arm_features, planned)
    return served.reader.requests(x, menu, z), logged


def _message_id(experiment: str, journey: str, position: int) -> str:
    return f"{experiment}:{journey}:{position}"


def _pick(chances: Array, seed: str) -> int:
    cumulative = chances.cumsum()
    return int(cumulative.searchsorted(chance_of(seed) * cumulative[-1], side="right"))
