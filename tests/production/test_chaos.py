"""The chaos benchmark's plans are valid, and its judge finds each breach in a doctored record. No engine runs."""

import json
import random
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replan.planner.plan.load import load_plan
from support.cli import ROOT

sys.path.append(str(ROOT))
from benchmarks.chaos import judge, plans

NODES = {"a": {"needs": []}, "b": {"needs": ["a"], "for_each": [0], "effect": "idempotent"}}


def action(node, at, effect="good"):
    return [judge.Line(node, what, 1, "w", at + n / 10) for n, what in enumerate(("began", effect, "ended"))]


A, B = action("a", 1), action("b[0]", 4)


@settings(max_examples=10)
@given(st.integers())
def test_a_seed_gives_one_valid_plan(seed):
    nodes = plans.mixed(random.Random(seed), 6)
    assert nodes == plans.mixed(random.Random(seed), 6)
    load_plan(json.dumps({"nodes": nodes}), "plan.json")


@pytest.mark.parametrize(
    ("log", "doctored", "found"),
    [
        (A + B, {}, []),
        (action("a", 0, "bad") + A + B + action("b[0]", 5), {}, []),
        (A + action("a", 2) + B, {}, [("once effect twice", "a")]),
        (A + B + action("b[0]", 7), {}, [("verified node run again", "b[0]")]),
        (A + action("b[0]", 4, "bad"), {}, [("false verified", "b[0]")]),
        (A + action("b[0]", 0), {}, [("false verified", "b[0]")]),
        (A + B, {"outputs": {"a": "b[0]"}}, [("false verified", "a")]),
        (A + B, {"verified": {"a": 3}}, [("false verified", "b[0]")]),
        (A + B, {"seen": {("a", 2)}}, [("verified node lost", "a")]),
        (A, {"status": "running", "verified": {"a": 3}}, [("stuck", "running")]),
    ],
)
def test_the_judge(log, doctored, found):
    claims = {"status": "verified", "verified": {"a": 3, "b[0]": 6}, "seen": {("a", 3)}, "outputs": {"a": "a"}}
    assert judge.breaches(NODES, log, judge.Claims(**claims | doctored)) == found
