"""The search loop and its strategies, against scripted generators whose right result can be calculated."""

import random
from math import comb, sqrt
from statistics import fmean
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replan.planner.engine.machine import Machine
from replan.planner.plan.model import Budget
from replan.planner.plan.selection import Strategy
from support.searching import Made, Quick, Searching
from support.simulation import Simulation, reloaded

RUNS = 400
JUDGES = {"judges": {"models": ["x:a", "x:b", "x:c"], "questions": ["Is it clear?"]}}
SCORE = {"score": "measure"}


def script(*made):
    return lambda sample, parents: made[sample]


def rate_of(outcomes, expected):
    """Within three standard errors."""
    assert fmean(outcomes) == pytest.approx(expected, abs=3 * sqrt(expected * (1 - expected) / len(outcomes)))


def chancy(seed, fresh, revised):
    dice = random.Random(seed)
    return lambda sample, parents: Made(
        str(sample), "pass" if dice.random() < (revised if parents else fresh) else "fail"
    )


@pytest.mark.parametrize(
    ("how", "fresh", "expected", "draws"),
    [
        ({"strategy": "single"}, 0.45, 0.45, 1),
        ({"strategy": "best_of_n", "n": 8}, 0.3, 0.94, 8),
        ({"strategy": "feedback", "rounds": 3}, 0.40, 0.75, 1.99),
        ({"strategy": "auto"}, 0.40, 1 - 0.6**4 * 0.65**2, 1 + 0.6 * 3 + 0.6**4 * 1.65),
    ],
)
def test_a_strategy_succeeds_and_spends_as_calculated(how, fresh, expected, draws):
    runs = [Quick(chancy(seed, fresh, 0.35), **how).run() for seed in range(RUNS)]
    rate_of([run.state.status == "verified" for run in runs], expected)
    assert fmean(len(run.made) for run in runs) == pytest.approx(draws, rel=0.08)


def test_a_vote_is_right_as_often_as_its_majority():
    def ballots(seed):
        dice = random.Random(seed)
        return lambda *_: Made("right", "pass") if dice.random() < 0.6 else Made("wrong")

    runs = [Quick(ballots(seed), strategy="vote", n=5).run() for seed in range(RUNS)]
    rate_of(
        [run.state.status == "verified" for run in runs], sum(comb(5, k) * 0.6**k * 0.4 ** (5 - k) for k in (3, 4, 5))
    )
    assert {len(run.vetted) for run in runs} == {1}


def climbing(seed, up, top):
    """A candidate is one rung above its best parent with chance `up`, and passes on the top rung."""
    dice = random.Random(seed)

    def make(sample, parents):
        rung = max((each.score for each in parents), default=0) + (dice.random() < up)
        return Made(str(sample), "pass" if rung >= top else "fail", rung)

    return make


def test_a_beam_must_gain_a_rung_in_every_round():
    runs = [Quick(climbing(seed, 0.3, 3), node=SCORE, strategy="beam", keep=1).run() for seed in range(RUNS // 2)]
    rate_of([run.state.status == "verified" for run in runs], (1 - 0.7**4) ** 3)


def test_mcts_follows_the_only_line_that_gains():
    def make(sample, parents):
        rung = parents[0].score + 1 if parents and parents[0].score else int(not parents and sample == 1)
        return Made(str(sample), "pass" if rung == 3 else "fail", rung)

    greedy, curious = (Searching(make, node=SCORE, strategy="mcts", n=3, explore=c).run() for c in (0.1, 1.4))
    # Of the 39 places in the tree, it visits the dead first child, then only the line of the second.
    assert [each.score for each in greedy.made.values()] == [0, 1, 2, 3]
    assert (curious.state.status, len(curious.made) > 4) == ("verified", True)


def test_only_a_graph_merges_two_halves():
    def make(sample, parents):
        halves = {half for each in parents for half in each.key.split()[0]} or {"ab"[sample % 2]}
        return Made(f"{''.join(sorted(halves))} {sample}", "pass" if len(halves) == 2 else "fail", len(halves))

    assert Searching(make, node=SCORE, strategy="beam", n=2).run().open() == [("a", "exhausted")]
    merged = Searching(make, node=SCORE, strategy="graph", n=2).run()
    assert merged.chosen == (2, "certified")
    assert next(each for each in merged.told("candidate") if each["candidate"] == 2)["parents"] == [0, 1]


def test_what_fails_a_level_costs_nothing_at_the_next():
    made = [Made(""), Made("x"), Made("x"), Made("y", "pass", marks=(True, True, False)), Made("z", "pass")]
    run = Searching(script(*made), node=JUDGES, strategy="best_of_n", n=5).run()
    assert run.fates() == {0: "failed", 1: "failed", 2: "duplicate", 3: "passed", 4: "passed"}
    assert (run.vetted, sorted(run.judged)) == ([1, 3, 4], [3, 3, 3, 4, 4, 4])
    assert run.chosen == (4, "certified")


def test_the_first_pass_cancels_its_siblings_unless_there_is_a_score():
    run = Searching(lambda sample, _: Made(str(sample), "pass", sample), strategy="best_of_n")
    run.report(1)
    run.report(min(run.lanes))
    run.report(max(run.lanes))
    assert [lane.dismissed for lane in run.lanes.values() if lane.attempts[0].errand] == [True] * 3
    assert (run.run().chosen, list(run.made)) == ((0, "certified"), [0])
    ranked = Searching(lambda sample, _: Made(str(sample), "pass", sample), node=SCORE).run()
    assert ranked.chosen == (3, "certified")


def test_judges_pass_nothing():
    failed = Searching(lambda sample, _: Made(str(sample)), node=JUDGES, strategy="beam").run()
    assert failed.judged
    assert failed.open() == [("a", "exhausted")]

    unchecked = Searching(script(Made("x")), node=JUDGES | {"post": []}, strategy="single").run()
    assert unchecked.open() == [("a", "review")]
    unchecked.answer("e1", "accept", note="I read it").run()
    assert unchecked.told("verified")[0]["override"] == {"who": "tester", "note": "I read it"}


@pytest.mark.parametrize("marks", [(True, True, False), (True, True, "perhaps")])
def test_a_doubtful_or_silent_judge_sends_the_winner_to_review(marks):
    run = Searching(script(Made("x", "pass", marks=marks)), node=JUDGES, strategy="single").run()
    assert run.open() == [("a", "review")]
    assert run.answer("e1", "reject").run().open() == [("a", "exhausted")]


def test_an_unknown_verdict_is_checked_again_and_not_drawn_again():
    run = Searching(script(made := Made("x", "unknown")), strategy="single").run()
    assert run.open() == [("a", "review")]
    made.verdict = "pass"
    assert run.answer("e1", "retry").run().state.status == "verified"
    assert (len(run.requests), run.vetted) == (1, [0, 0])


def test_the_stopping_rules_in_order():
    def rising(step):
        return lambda sample, _: Made(str(sample), "pass", sample * step)

    how = {"strategy": "feedback", "rounds": 50, "target": 10, "window": 3, "min_gain": 1, "node": SCORE}
    assert Searching(rising(1), **how).run().chosen == (10, "certified")
    assert Searching(rising(0.05), **how).run().chosen == (3, "plateau")
    assert Searching(rising(1), **how | {"rounds": 4}).run().chosen == (3, "depth")
    assert Searching(rising(1), tokens=550, **how).run().chosen == (4, "generate.tokens")
    assert Searching(rising(1), budget={"tokens": 250}, **how).run().chosen == (1, "tokens")


def test_a_search_goes_on_where_it_was_when_its_ceiling_is_raised():
    run = Searching(
        lambda n, _: Made(str(n), "pass" if n == 3 else "fail"), {"tokens": 250}, strategy="best_of_n"
    ).run()
    assert run.open() == [("a", "budget")]
    run.answer("e1", "budget", budget=Budget(tokens=400)).run()
    assert (run.chosen, run.vetted, run.state.spent.tokens) == ((3, "certified"), [0, 1, 2, 3], 400)


@settings(max_examples=150)
@given(st.sampled_from(get_args(Strategy)), st.integers(0, 60_000), st.integers(1, 6), st.integers(0, 9999))
def test_any_order_of_replies_keeps_the_rules(strategy, ceiling, parallel, seed):
    dice = random.Random(seed)
    kinds = {key: Made(key, dice.choice(["fail"] * 6 + ["pass", "unknown"]), dice.random()) for key in "abcdefgh"}
    costs = [dice.randint(1, 12_000) for _ in range(99)]

    def make(sample, parents):
        kind = kinds.get(dice.choice("abcdefgh "), Made(""))
        return Made(kind.key, kind.verdict, kind.score, costs[sample], marks=(True, True, dice.random() < 0.8))

    node = dice.choice([{}, SCORE, JUDGES, SCORE | JUDGES])
    run = Searching(make, {"tokens": ceiling}, parallel, node, strategy=strategy, n=dice.randint(1, 5))
    while run.lanes:
        held = sum(
            lane.attempts[0].errand.tokens for lane in run.lanes.values() if lane.attempts[0].node == "@proposer"
        )
        assert run.state.spent.tokens + held <= ceiling
        run.report(dice.choice(list(run.lanes)))
        if dice.random() < 0.2:
            run.machine = Machine(reloaded(run.state))
    checked = [run.made[each].key for each in run.vetted]
    assert "" not in checked
    assert len(checked) == len(set(checked))
    assert all(run.made[each].verdict == "pass" for each in run.judged) or strategy in ("beam", "mcts", "graph")
    if run.state.status == "verified":
        assert run.made[run.chosen[0]].verdict == "pass"
    else:
        assert len(run.open()) == 1


BROKEN = "nodes: {a: {run: make}, b: {needs: a, run: ship}}"


def replies(*commands):
    return lambda request: {"nodes": {f"fix{request['sample']}": {"run": commands[request["sample"]]}}}


def test_bridges_are_rehearsed_and_the_one_that_works_is_applied():
    run = Simulation(BROKEN, {"a": ["failed"]}, replies("false", "false ", "mend")).run()
    assert run.rehearsed == [["fix0", "a"], ["fix2", "a"]]  # The second is the first by another name.
    assert run.states() == dict.fromkeys(["a", "b", "fix2"], "verified")
    assert run.state.spent.replans == 1
    assert "false" in str(run.requests[1]["facts"])


@pytest.mark.parametrize(
    ("plan", "rehearsed"),
    [
        (BROKEN + "\nsandbox: {network: true}", []),
        (BROKEN + "\nbudget: {samples: 1}", []),
        (BROKEN.replace("run: make", "http: 'http://example.org'"), [["fix0"]]),
    ],
)
def test_only_what_can_have_no_effect_is_rehearsed(plan, rehearsed):
    run = Simulation(plan, {"a": ["failed"]}, replies("mend")).run()
    assert (run.rehearsed, run.state.status) == (rehearsed, "verified")


def test_of_flawed_first_plans_the_one_that_got_furthest_is_taken():
    def plans(request):
        steps = [["false", "x", "y"], ["x", "y", "false"], ["x", "false", "y"]][request["sample"]]
        return {"nodes": {f"s{n}": {"run": run, "needs": [f"s{n - 1}"] * (n > 0)} for n, run in enumerate(steps)}}

    run = Simulation("goal: g\ndone_when: [{file: out}]", proposer=plans).run()
    assert [node.run for node in run.state.plan.nodes.values()] == ["x", "y", "false"]


def test_a_bridge_that_lost_only_its_rehearsal_is_the_next_try():
    plan = "budget: {replans: 2}\nnodes: {a: {run: false in the sandbox}}"
    run = Simulation(plan, {"a": ["failed", "failed"]}, replies("wrong", "right", "false")).run()
    assert (run.states(), len(run.requests)) == (dict.fromkeys(["a", "fix1"], "verified"), 3)


def test_a_vote_keeps_its_ballots_across_a_ceiling():
    ballots = script(Made("1"), *[Made("42", "pass")] * 4)
    run = Searching(ballots, {"tokens": 250}, strategy="vote", n=5).run()
    assert run.answer("e1", "budget", budget=Budget(tokens=9999)).run().chosen == (1, "certified")


def test_a_deadline_that_ends_the_checks_is_a_budget_and_a_retry_draws_other_samples():
    run = Searching(script(made := Made("x")), {"deadline": 0.025}, strategy="single").run()
    assert run.open() == [("a", "budget")]
    assert run.answer("e1", "budget", budget=Budget(deadline=99)).run().open() == [("a", "exhausted")]
    made.verdict = "pass"
    assert (run.answer("e2", "retry").run().state.status, run.vetted) == ("verified", [0, 0, 0])
    assert run.requests[0]["settings"] != run.requests[1]["settings"]
