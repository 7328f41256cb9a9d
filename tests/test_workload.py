from collections import Counter

import pytest

from benchmarks.families import FAMILIES
from benchmarks.workload import Totals, Traffic, Workload
from lagwise.config.loading import config_from
from lagwise.local import LocalPipeline


@pytest.mark.parametrize("users", [0, 40])
def test_the_promised_totals_are_those_of_the_events(users):
    workload = Workload(
        1500, window_ms=10, mean_delay_ms=30, conversion_rate=0.3, users=users, hot_user_share=0.5
    )
    traffic = Traffic(workload)
    impressions, conversions = list(traffic.impressions()), list(traffic.conversions())
    verdicts, converted = Counter(), set()
    for key, ts, _ in conversions:
        shown = max(at for other, at, _ in impressions if other == key and at <= ts)
        verdict = "joined" if ts - shown <= 10 else "late" if ts - shown <= 40 else "unmatched"
        verdicts[verdict] += 1
        if verdict == "joined":
            converted.add(shown)
    assert len(verdicts) == 3
    assert traffic.totals() == Totals(
        1500, len(conversions), verdicts["joined"], verdicts["late"], len(converted)
    )


@pytest.mark.parametrize("features", [0, 2])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_logs_events_that_join_to_the_promised_totals(family, features):
    workload = Workload(
        1500, features=features, window_ms=10, mean_delay_ms=30, conversion_rate=0.3, family=family
    )
    traffic, pipeline = Traffic(workload), LocalPipeline(config_from(workload.config("a:1", "b")))
    for kind in workload.kinds:
        events = [event for _, _, event in getattr(traffic, kind)()]
        fields = {field for event in events for field in event}
        pipeline.feed(kind, {field: [event.get(field) for event in events] for field in fields})
    totals = traffic.totals()
    assert Totals.of_report(pipeline.report()) == totals
    assert (totals.abandoned > 0) == (family == "journeys")
    assert (totals.payouts > 0) == (family == "incentives")
