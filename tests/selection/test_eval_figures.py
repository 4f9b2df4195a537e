"""An eval's statistics, report and chart, on trials that are made up."""

from itertools import combinations
from math import comb
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from replan.client.proposers import ProposerChoice
from replan.evals import stats, text
from replan.evals.chart import chart
from replan.evals.evaluation import Evaluation
from replan.evals.report import Estimate, report_on
from replan.evals.suite import Task, budget_from, strategy_from
from replan.evals.trials import Settled, Trial


def test_the_known_answers():
    chances = {passed: comb(12, passed) * 0.3**passed * 0.7 ** (12 - passed) for passed in range(13)}
    mean = sum(chance * stats.pass_at_k(12, passed, 8) for passed, chance in chances.items())
    assert (mean, round(mean, 2)) == (approx(1 - 0.7**8), 0.94)
    assert round(stats.precision(0.01, 0.02, 0.02), 3) == 0.331
    assert round(stats.precision(0.05, 0.02, 0.10), 2) == 0.70
    assert round(stats.cost_per_success(512, 0.45)) == 1138
    assert [round(each, 2) for each in stats.with_feedback(0.40, 0.35, 2)] == [0.75, 1.99]


@given(st.lists(st.booleans(), min_size=3, max_size=7), st.integers(1, 3))
def test_pass_at_k_is_the_share_of_subsets_with_a_pass(samples, k):
    subsets = [any(each) for each in combinations(samples, k)]
    assert stats.pass_at_k(len(samples), sum(samples), k) == approx(sum(subsets) / len(subsets))


@pytest.mark.parametrize(("rate", "size"), [(0.5, 20), (0.9, 10), (0, 20), (1, 1)])
def test_a_wilson_bound_is_where_the_score_test_rejects(rate, size):
    low, high = stats.wilson(rate, size)
    assert 0 <= low <= rate <= high <= 1
    assert low < high
    for bound in (low, high):
        assert (rate - bound) ** 2 == approx(1.959964**2 * bound * (1 - bound) / size, abs=1e-6)


def test_the_bootstrap_is_seeded_and_near_the_normal_interval():
    low, high = stats.bootstrap([0, 1] * 50, sum)
    assert (low, high) == stats.bootstrap([0, 1] * 50, sum) == approx((40.2, 59.8), abs=1)
    assert [stats.percentile(range(1, 101), share) for share in (0.07, 0.5, 0.99)] == [7, 50, 99]


def test_the_front_keeps_ties_and_drops_what_is_beaten():
    points = {"dear": (9, 0.9), "cheap": (1, 0.2), "twin": (1, 0.2), "worse": (2, 0.2), "waste": (10, 0.9)}
    assert stats.pareto_front(points) == ["cheap", "twin", "dear"]


def trial(task, strategy, *fates, **fields):
    drawn = [Settled(turn * (strategy == "feedback"), "post", fate) for turn, fate in enumerate(fates)]
    usual = {"accepted": "passed" in fates, "tokens": 100 * len(fates), "seconds": len(fates), "candidates": drawn}
    return Trial(task, strategy, 1, **usual | fields)


def reported(*trials):
    tasks, strategies = {t.task: Task() for t in trials}, {t.strategy: strategy_from(t.strategy) for t in trials}
    return report_on(Evaluation(Path(), tasks, strategies, budget_from({}), 4, ProposerChoice()), list(trials))


def test_failures_are_paid_for_and_errors_are_left_out():
    report = reported(
        trial("a", "feedback", "passed", right=True, usd=0.25),
        trial("b", "feedback", "failed", "passed", right=False, objection="f(0)", seconds=None),
        trial("c", "feedback", "failed", "failed", usd=0.75),
        trial("d", "feedback", "failed", error="the proposer: 503", seconds=99),
    )
    (result,) = report.strategies
    assert (result.trials, result.accepted_rate.value, result.pass_at[1].value) == (3, approx(2 / 3), approx(1 / 3))
    assert (result.tokens_per_accepted.value, result.usd_per_accepted.value) == approx((250, 0.5))
    assert result.tokens_per_accepted.high is None  # One resample in 27 has no success.
    assert (result.p50_seconds.value, result.p99_seconds.value, result.false_accept_rate.value) == (1, 2, 0.5)
    notes = "\n".join(text.notes(report))
    for part in ("rounds=3 would accept 83% in 2.0 calls", "1 of 4 wrong", "17% of the accepted", "f(0)", "503"):
        assert part in notes


def test_pass_at_k_uses_only_independent_samples_and_repeats_add_no_certainty():
    fates = ("passed", "failed", "failed", "failed")
    labels = ("single:temperature=0.8", "single", "best_of_n:temperature=0.8")
    sampled, greedy, racing = reported(*(trial("a", label, fate) for label in labels for fate in fates)).strategies
    assert {k: each.value for k, each in sampled.pass_at.items()} == {1: 0.25, 2: 0.5, 4: 1}
    assert (list(greedy.pass_at), racing.pass_at) == ([1], {})
    assert sampled.accepted_rate == Estimate(0.25, *stats.wilson(0.25, 1))


def test_the_chart_marks_the_front_and_keeps_names_as_text():
    odd = "auto:hints=<b>&\x1b"
    report = reported(
        trial("a", "single", "passed"), trial("a", odd, "failed", "passed"), trial("a", "vote", "failed", tokens=0)
    )
    svg = ElementTree.fromstring(chart(report))
    circles = sorted(svg.findall("{*}circle"), key=lambda each: float(each.get("cx")))
    assert [each.get("class") for each in circles] == ["front", None]
    words = "".join(svg.itertext())
    assert "auto:hints=<b>&" in words
    assert "None accepted: vote" in words
    assert not ElementTree.fromstring(chart(reported(trial("a", "auto", error="down")))).findall("{*}circle")
