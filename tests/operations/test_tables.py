"""What `status` prints for each kind of experiment."""

import pytest

from lagwise.cli.report_tables import print_report
from lagwise_sim import simulate


def printed(capsys, scenario, policy, **changes):
    report = simulate(scenario, policy, steps=2000, **changes).runs[0].report
    print_report(report)
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    return report["experiments"]["simulation"], lines


def test_buckets_show_their_lift(capsys):
    shares = {"learning": 0.5, "deployment": 0.3, "random": 0.2}
    experiment, lines = printed(capsys, "bernoulli", "ucb", buckets=shares, rates=[0.2, 0.8])
    lift = experiment["buckets"]["deployment"]["lift"]
    [line] = [line for line in lines if line.startswith("deployment")]
    assert line.endswith(f"{lift['value']:+.1%} ({lift['low']:+.1%} to {lift['high']:+.1%})")


def test_journeys_show_each_frequency(capsys):
    experiment, lines = printed(capsys, "cascade", "cascade-ucb")
    assert "frequency journeys skips abandoned" in lines
    for name, counts in experiment["frequencies"].items():
        assert "{} {journeys:,} {skips:,} {abandoned:,}".format(name, **counts) in lines


@pytest.mark.parametrize(("budget", "start"), [({"budget": 50}, "50 limit, "), ({}, "")])
def test_incentives_show_their_money(capsys, budget, start):
    experiment, lines = printed(capsys, "incentive", "ucb-list", incentive=1, **budget)
    money = f"budget: {start}{experiment['budget']['paid']:,.0f} paid, 0 reserved"
    assert any(line.startswith(money) for line in lines)


def test_slates_show_the_best(capsys):
    experiment, lines = printed(capsys, "slate", "cucb")
    assert "best slate: " + ", ".join(experiment["best_slate"]) in lines
