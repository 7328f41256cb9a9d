"""`choose` and `log`: one arm for a request, drawn from the snapshot with no network call."""

from bisect import bisect
from collections.abc import Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from lagwise.errors import UsageError
from lagwise.features import Context
from lagwise.policies.base import ArmPolicy
from lagwise.policies.choosing import bucket_of
from lagwise.rows import Bucket
from lagwise.serving.base import ClientBase
from lagwise.serving.checks import Id, Time, each, number, text, time_ms
from lagwise.serving.picking import EVERY_ARM, ArmFeatures, Picker, read_context
from lagwise.serving.served import Served
from lagwise.wire.impressions import BUCKETS

BUCKET_NAMES = [bucket.name.lower() for bucket in Bucket]
_LEARNING = Bucket.LEARNING


class Decision(Struct, frozen=True, omit_defaults=True, gc=False):
    """An arm that was drawn. These are also the fields of its impression."""

    id: str
    arm: str
    propensity: float
    version: int
    experiment: str
    ts: int
    user: str | None = None
    context: list[Any] | dict[str, Any] | None = None
    eligible: tuple[str, ...] | None = None
    bucket: str | None = None
    arm_features: list[float] | None = None  # the drawn arm's


class Decisions(ClientBase):
    def choose(
        self,
        experiment: str,
        context: Context | None = None,
        *,
        eligible: Iterable[Id] | None = None,
        user: Id | None = None,
        arm_features: ArmFeatures | None = None,
        log: bool = True,
    ) -> Decision:
        """Draws an arm, and logs its impression unless `log` is false."""
        process, served = self._process(), self._snapshots[experiment]
        picker, snapshot = served.picker or picker_of(served), served.snapshot
        policy = picker.policy
        if user is not None or self._needs_user:
            user = self._user(user)
        bucket, bucket_name = _LEARNING, None
        if snapshot.experiment.buckets:
            bucket = bucket_of(snapshot, user, process.random())
            bucket_name = BUCKET_NAMES[bucket]
        menu = EVERY_ARM if eligible is None else picker.menu(eligible)
        values = logged = z = None
        if policy.features.names and (context is not None or policy.contextual):
            values, logged = read_context(policy.features, context)
        if policy.arm_features.names:
            z = picker.arm_values(arm_features, menu)
        chances, cumulative = picker.odds(values, menu, z, bucket)
        place = bisect(cumulative, process.random() * cumulative[-1])
        decision = Decision(
            process.new_id(),
            picker.arms[place],
            chances[place],
            snapshot.version,
            snapshot.name,
            self._now_ms(),
            user,
            logged,
            menu.arms,
            bucket_name,
            None if z is None else z[0, place].tolist(),
        )
        if log:
            self._send("impressions", decision)
        return decision

    def log(self, decision: Decision, *, ts: Time | None = None) -> None:
        """Logs a decision made with `log=False`. Its window starts now, or at `ts`."""
        self._send("impressions", self._shown(decision, ts))

    def log_batch(self, decisions: Iterable[Decision], *, ts: Time | None = None) -> None:
        """All are logged, or none."""
        self._send_all("impressions", each(lambda decision: self._shown(decision, ts), decisions))

    def _shown(self, decision: Decision, ts: Time | None) -> dict[str, Any]:
        """Checks it again: it may have been stored, or crossed a network, since it was made."""
        served = self._served(decision.experiment)
        if not number("propensity", decision.propensity, 1 + 1e-6) > 0:
            raise UsageError("`propensity` must be above 0")
        if (decision.bucket or "") not in BUCKETS:
            raise UsageError(f"`bucket` must be one of {', '.join(BUCKET_NAMES)}")
        if not isinstance(served.policy, ArmPolicy):
            picker_of(served)
        try:
            if decision.context is not None and served.policy.features.names:
                served.policy.features.values(decision.context)
            if decision.arm_features is not None:
                served.policy.arm_features.values(decision.arm_features)
        except UsageError:
            if decision.version >= served.snapshot.version:
                raise
            # The features have changed since. It was shown, so it counts, but it cannot train.
            decision = replace(decision, context=None, arm_features=None)
        return self._impression(
            served,
            decision.id,
            ts=time_ms(ts, self._now_ms()),
            arm=text("arm", decision.arm),
            propensity=decision.propensity,
            version=int(number("version", decision.version, 2**53)),
            user=decision.user,
            context=decision.context,
            eligible=decision.eligible,
            bucket=decision.bucket,
            arm_features=decision.arm_features,
        )


def picker_of(served: Served) -> Picker:
    name, experiment = served.snapshot.name, served.snapshot.experiment
    if served.picker:
        return served.picker
    if not experiment.arms:
        raise UsageError(f"{name!r} has no arms to choose from: list them in the config")
    raise UsageError(
        f"the policy of {name!r}, {experiment.policy}, does not pick single arms: "
        "use `start_journey`, `offer` or `choose_slate`, whichever is its kind"
    )
