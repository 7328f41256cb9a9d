"""Conversions and payouts, from checked columns to the rows that the feedback log stores."""

import numpy as np

from lagwise.config.schema import Kind
from lagwise.rows import (
    MICROS,
    RETRACTION,
    Array,
    Feedback,
    hashes,
    records,
    select,
)
from lagwise.wire.columns import Checker

MAX_VALUE = 1e12
MAX_AMOUNT = 1e9
CONVERSIONS = {"": Feedback.CONVERT} | {
    kind.name.lower(): kind for kind in Feedback if kind is not Feedback.PAYOUT
}


def feedback_rows(kind: Kind, check: Checker, common: dict[str, Array], origins: Array) -> Array:
    ids = check.texts("id", required=False)
    if kind == "payouts":
        kinds, arms = np.full(check.count, Feedback.PAYOUT, np.uint8), np.zeros(check.count, "S1")
        values = np.rint(check.numbers("amount", None, MAX_AMOUNT) * MICROS)
    else:
        kinds, arms = check.choice("kind", CONVERSIONS), check.texts("arm", required=False)
        values = check.numbers("value", 1, MAX_VALUE)
    own = {"id": ids, "arm": arms, "kind": kinds, "value": values + 0.0}
    anonymous, retracts = own["id"] == b"", kinds == Feedback.RETRACT
    check.refuse(retracts & anonymous, "a retract needs the `id` of the conversion that it undoes")
    # An id says which event this is. Without one, every field does.
    identity: dict[str, Array] = {
        field: common[field] for field in ("key", "user") if field in common
    }
    identity |= {"id": hashes(ids), "payout": kinds == Feedback.PAYOUT}
    fingerprints = hashes(records(**identity))
    if anonymous.any():
        rest = {"ts": common["ts"], "kind": kinds, "value": own["value"], "arm": hashes(arms)}
        fingerprints[anonymous] = hashes(select(records(**identity, **rest), anonymous))
    fingerprints[retracts] ^= RETRACTION
    return records(**common, **own, identity=fingerprints, due=common["ts"], origin=origins)
