"""Money past what 64 bits of millionths can hold, through checkpoints and the wire format."""

import pytest

from tests.join.sharded import Sharded
from tests.journeys.site import NAME, START_MS, config_of

COUNT, AMOUNT = 20_000, 1e9


def pipeline_with_offers(count):
    options = {"incentive": AMOUNT, "budget": 1e12}
    pipeline = Sharded(config_of(policy="ucb-list", arms=["a", "b"], options=options), shards=1)
    offer = {"ts": START_MS, "arm": "a", "offer": "a", "offer_amount": AMOUNT}
    pipeline.feed(impressions=[offer | {"id": number} for number in range(count)])
    return pipeline


def pay(pipeline, name, impressions, amount):
    payout = {"ts": START_MS, "amount": amount}
    pipeline.feed(
        payouts=[
            payout | {"id": f"{name}{n}", "impression_id": n % impressions} for n in range(COUNT)
        ]
    )
    pipeline.restart(0)
    report = pipeline.report()
    cost = report["experiments"][NAME]["arms"]["a"]["cost"]
    assert cost == report["payouts"]["amount"]["joined"]
    assert cost == report["experiments"][NAME]["budget"]["paid"]
    return cost


@pytest.mark.parametrize("impressions", [1, COUNT])
def test_huge_costs_add_up_and_cancel_to_the_millionth(impressions):
    pipeline = pipeline_with_offers(impressions)
    assert pay(pipeline, "paid", impressions, AMOUNT) == 2e13
    assert pipeline.publisher.snapshots()[NAME].parameters["left_micros"] < 0
    assert pay(pipeline, "refunded", impressions, 0.000001 - AMOUNT) == 0.02


def test_huge_debts_are_reserved():
    pipeline = pipeline_with_offers(COUNT)
    pipeline.restart(0)
    assert pipeline.report()["experiments"][NAME]["budget"]["reserved"] == 2e13
