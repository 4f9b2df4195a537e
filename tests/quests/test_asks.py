"""`ask` on the state machine, with scripted verdicts."""

import random
from itertools import count, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replan.planner.engine.machine import Machine
from replan.planner.errors import BadInput
from replan.planner.run.item_states import told_state
from replan.planner.run.messages import Sample, Submission
from support.simulation import Simulation, reloaded

QUEST = "nodes: {item: {for_each: [1, 2, 3, 4], ask: {prompt: p, final: true}, post: {expr: output}}}"
_ids = count()


def submit(run, node, verdict):
    run.script[node] = [verdict]
    run.send(Submission(node, f"s{next(_ids)}", *((None, "too hard") if verdict == "give up" else ("1",))))
    return run


def told(run, node):
    return [(told_state(e.data), e.data["tries"]) for e in run.history if e.kind == "item" and e.node == node]


def test_an_ask_holds_up_only_what_needs_it_and_climbs_the_ladder_when_its_tries_are_gone():
    plan = """
    nodes:
      name: {ask: {prompt: p, tries: 2}, post: {expr: output}, fallbacks: [{run: guess}]}
      greet: {needs: name, run: x}
      apart: {run: y}
    """
    run = Simulation(plan).run()
    assert (run.state.status, run.states()) == (
        "waiting",
        {"name": "executing", "greet": "pending", "apart": "verified"},
    )
    submit(submit(run, "name", "failed").run(), "name", "failed").run()
    assert told(run, "name") == [("TODO", 0), ("TODO", 1), ("RECOVERING", 2), ("PASS", 2)]
    assert (run.state.status, run.ran[-2].spec.run) == ("verified", "guess")


def test_an_earlier_answer_never_stands_in_for_a_give_up():
    run = Simulation("nodes: {a: {ask: {prompt: p, tries: 2}, post: {expr: output}}}").run()
    submit(submit(run, "a", "failed").run(), "a", "give up").run()
    with pytest.raises(BadInput, match="takes --reject, --abort, and not --accept"):
        run.answer("e1", "accept")
    assert run.answer("e1", "reject").run().open() == [("a", "exhausted")]
    with pytest.raises(BadInput, match="not --accept"):
        run.answer("e2", "accept")


def test_an_ask_that_is_retried_is_never_told_as_done():
    run = Simulation("nodes: {a: {ask: {prompt: p, tries: 1}, retries: 1, post: {expr: output}}}").run()
    submit(submit(run, "a", "failed").run(), "a", "verified").run()
    assert told(run, "a") == [("TODO", 0), ("RECOVERING", 1), ("TODO", 0), ("PASS", 0)]


def test_a_submission_that_is_sent_twice_counts_once():
    run = Simulation(QUEST).run()
    run.script["item[0]"] = ["failed", "failed"]
    for _ in range(3):
        run.send(Submission("item[0]", "same", "1"))
        run.run()
    assert told(run, "item[0]") == [("TODO", 0), ("TODO", 1)]


def test_a_run_does_not_stop_waiting_for_each_submission():
    run = Simulation(QUEST).run()
    for node in ("item[0]", "item[1]"):
        submit(run, node, "verified").run()
    assert [entry.data["status"] for entry in run.history if entry.kind == "status"] == ["running", "waiting"]


@pytest.mark.parametrize(("answers", "state"), [([True] * 3, "PASS"), ([True, False, True], "REVIEW")])
def test_judges_only_send_to_review(answers, state):
    plan = "nodes: {a: {ask: p, post: {expr: output}, judges: {models: ['x:a', 'x:b', 'x:c'], questions: q}}}"
    run = Simulation(plan, proposer=lambda request: Sample({"answers": [answers.pop()]})).run()
    assert not submit(run, "a", "failed").run().requests
    submit(run, "a", "unjudged").run()
    assert told(run, "a") == [("TODO", 0), ("TODO", 1), (state, 1)]


@settings(max_examples=150)
@given(st.integers(0, 99_999))
def test_whatever_agents_and_people_do_remaining_never_grows(seed):
    dice, run = random.Random(seed), Simulation(QUEST).run()
    items = [f"item[{index}]" for index in range(4)]
    while not run.state.ended:
        before, move = run.state.seq, dice.random()
        try:
            if run.lanes and move < 0.4:
                run.report(dice.choice(list(run.lanes)))
            elif run.state.escalations and move < 0.6:
                escalation = dice.choice(list(run.state.escalations.values()))
                run.script[escalation.node] = [dice.choice(["verified", "failed", "unknown"])]
                run.answer(escalation.id, dice.choice(["accept", "reject", "retry", "run"]), run="x")
            else:
                submit(run, dice.choice(items), dice.choice(["verified", "unknown", "give up", *["failed"] * 5]))
        except BadInput:
            assert run.state.seq == before
        run.machine = Machine(reloaded(run.state)) if move > 0.9 else run.machine
    for item in items:
        assert told(run, item)[-1][0] == ("PASS" if run.states()[item] == "verified" else "DONE")
        for (state, tries), (then, later) in pairwise(told(run, item)):
            assert state == "TODO" or (state == "REVIEW" and then != "TODO")
            assert later - tries == (state == "TODO" and then in ("TODO", "DONE"))
            assert (later == 3) == (state == "TODO" and then == "DONE")
    assert (run.state.status == "verified") == all(run.states()[item] == "verified" for item in items)


def test_a_doubted_answer_keeps_its_place_on_the_ladder():
    plan = """
    budget: {replans: 0}
    nodes: {a: {run: x, post: {cmd: c}, fallbacks: {ask: {prompt: p, tries: 1}},
                judges: {models: ['x:a', 'x:b', 'x:c'], questions: q}}}
    """
    run = Simulation(plan, {"a": ["failed"]}, lambda request: {"answers": [False]}).run()
    assert submit(run, "a", "unjudged").run().open() == [("a", "review")]
    assert run.answer("e1", "reject").run().open() == [("a", "exhausted")]


@pytest.mark.parametrize(
    ("change", "sibling"),
    [
        ("{x: {run: x}, a: {needs: x}}", [("TODO", 0), ("TODO", 1)]),
        ("{a: {run: x}}", [("TODO", 0), ("RECOVERING", 0), ("PASS", 0)]),
    ],
)
def test_a_bridge_leaves_a_sibling_alone_unless_it_changes_what_is_asked(change, sibling):
    plan = "nodes: {a: {for_each: [1, 2], ask: {prompt: p, tries: 2}, post: {cmd: c}, alternatives: {nodes: X}}}"
    plan = plan.replace("X", change)
    run = submit(Simulation(plan).run(), "a[0]", "failed").run()
    submit(submit(run, "a[0]", "failed"), "a[1]", "failed").run()
    assert told(run, "a[1]") == sibling


def test_a_final_ask_that_fails_takes_its_bridge_back():
    plan = "nodes: {a: {pre: {file: f}, ask: {prompt: p, tries: 1, final: true}, post: {cmd: c}}}"
    run = Simulation(plan, {"a": ["unmet"]}, lambda request: {"nodes": {"b": {"run": "touch f"}}}).run()
    assert (submit(run, "a", "failed").run().state.status, list(run.states())) == ("aborted", ["a"])


def test_a_persons_correction_is_checked_and_never_ends_the_item():
    def correct(verdict):
        run.script["item[0]"] = [verdict]
        run.send(Submission("item[0]", f"s{next(_ids)}", "2", corrector="ann"))

    run = Simulation(QUEST).run()
    with pytest.raises(BadInput, match="not yet open"):
        correct("verified")
    submit(run, "item[0]", "give up").run()
    correct("failed")
    with pytest.raises(BadInput, match="being checked"):
        correct("failed")
    assert list(run.run().state.escalations) == ["e2"]
    correct("verified")
    assert told(run.run(), "item[0]") == [("TODO", 0), ("REVIEW", 0), ("REVIEW", 0), ("PASS", 0)]
    assert not run.state.escalations
