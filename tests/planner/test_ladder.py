"""The recovery ladder, one short story at a time. Every outcome here is scripted."""

import pytest

from replan.planner.errors import BadInput, PlanError
from replan.planner.plan.load import load_bridge
from replan.planner.plan.model import Budget, Plan
from support.simulation import Simulation

ALWAYS = ["failed"] * 50


def commands(run, node):
    return [attempt.spec.run for attempt in run.ran if attempt.node == node]


def test_retries_come_first_then_fallbacks_then_a_bridge_then_a_person():
    plan = """
    nodes:
      a:
        run: own
        retries: 1
        fallbacks: [{run: first}, {run: second}]
        alternatives: [{nodes: {a: {run: bridged, retries: 0, fallbacks: []}}}]
    """
    run = Simulation(plan, {"a": ALWAYS}).run()
    assert commands(run, "a") == ["own", "own", "first", "second", "bridged"]
    assert run.open() == [("a", "exhausted")]
    assert [action["run"] for action in run.state.quarantine.values()] == ["own", "first", "second", "bridged"]
    assert (run.state.spent.repairs, run.state.spent.replans) == (2, 1)


def test_a_failure_invalidates_its_descendants_breadth_first_and_other_branches_finish():
    plan = """
    nodes:
      a: {run: x}
      deep: {run: x, needs: [b]}
      b: {run: x, needs: [a]}
      c: {run: x, needs: [a, free]}
      free: {run: x}
    """
    run = Simulation(plan, {"a": ALWAYS}).run()
    assert [entry.node for entry in run.history if entry.kind == "invalidated"] == ["b", "c", "deep"]
    assert run.states()["free"] == "verified"


def test_a_node_returns_to_pending_only_when_no_failed_ancestor_is_left():
    run = Simulation(
        "nodes: {a: {run: a}, b: {run: b}, c: {run: c, needs: [a, b]}}", {"a": ["failed"], "b": ["failed"]}
    )
    assert run.run().answer("e1", "retry").run().states()["c"] == "invalidated"
    assert run.answer("e2", "retry").run().state.status == "verified"


def test_a_failed_precondition_skips_local_repair_and_quarantines_nothing():
    plan = """
    nodes:
      a:
        pre: [{file: x}]
        run: own
        fallbacks: [{run: never}]
        alternatives: [{nodes: {make: {run: touch x}, a: {needs: [make]}}}]
    """
    run = Simulation(plan, {"a": ["unmet"]}).run()
    assert [attempt.spec.run for attempt in run.ran] == ["own", "touch x", "own"]
    assert run.kinds("a")[:3] == ["ready", "attempt", "failed"]
    assert not run.state.quarantine


def test_an_irreversible_failure_goes_straight_to_a_person():
    run = Simulation("nodes: {a: {run: x, effect: irreversible, retries: 3, fallbacks: [{run: y}]}}", {"a": ALWAYS})
    assert run.run().open() == [("a", "irreversible")]
    assert len(run.ran) == 1


def test_when_requires_is_refuted_nothing_starts_and_nothing_is_spent():
    plan = """
    requires: [{env: TOKEN}]
    parallel: 1
    nodes: {a: {run: own, fallbacks: [{run: other}]}, b: {run: x}}
    """
    run = Simulation(plan, {"a": ["failed"], "@requires": ["verified", "failed"]}).run()
    assert run.open() == [("a", "requires")]
    assert (run.states()["b"], run.state.spent.repairs) == ("ready", 0)
    assert run.answer("e1", "retry").run().state.status == "verified"
    assert commands(run, "a") == ["own", "own"]


@pytest.mark.parametrize(
    ("bridge", "why"),
    [
        ("{nodes: {done: {run: again}}}", "'done' is verified"),
        ("{nodes: {other: {run: again}}}", "not downstream"),
        ("{nodes: {a: {needs: [after]}}}", "cycle: a -> after -> a"),
        ("{nodes: {new: {goal: nothing}}}", "no action"),
        ("{drop: [a]}", "there is no node 'a'"),
        ("{drop: [ghost]}", "no node 'ghost'"),
        ("{nodes: {a: {run: [echo, '${{ nodes.other.output }}']}}}", "not an ancestor"),
    ],
)
def test_a_refused_bridge_costs_a_replan_and_changes_nothing(bridge, why):
    plan = f"""
    nodes:
      done: {{run: x}}
      other: {{run: x, approve: true}}
      a: {{run: x, needs: [done], alternatives: [{bridge}]}}
      after: {{run: x, needs: [a]}}
    """
    run = Simulation(plan, {"a": ALWAYS})
    before = run.state.plan
    (refusal,) = [entry for entry in run.run().history if entry.kind == "refused"]
    assert why in refusal.data["facts"][0].actual
    assert (run.state.plan, run.state.spent.replans) == (before, 1)
    with pytest.raises(PlanError, match=why):
        run.answer("e2", "bridge", bridge=load_bridge(bridge, "bridge.yaml"))


def test_at_zero_replans_the_graph_is_frozen_until_a_person_adds_some():
    plan = "{budget: {replans: 0}, nodes: {a: {run: x, fallbacks: [{run: y}], alternatives: [{nodes: {a: {run: z}}}]}}}"
    run = Simulation(plan, {"a": ["failed", "failed"]}).run()
    assert (commands(run, "a"), run.open()) == (["x", "y"], [("a", "exhausted")])
    assert run.answer("e1", "budget", budget=Budget(replans=1)).run().state.status == "verified"


@pytest.mark.parametrize(("added", "held"), [(9, False), (10, True)])
def test_churn_holds_a_bridge_only_from_ten_nodes_on(added, held):
    nodes = ", ".join(f"n{index}: {{run: x}}" for index in range(added))
    run = Simulation(f"nodes: {{a: {{run: x, alternatives: [{{nodes: {{{nodes}}}}}]}}}}", {"a": ["failed"]}).run()
    assert run.open() == [("a", "unstable")] * held
    if held:
        assert len(run.state.nodes) == 1
        run.answer("e1", "approve").run()
    assert (run.state.status, len(run.state.nodes)) == ("verified", added + 1)


def test_a_failed_finish_line_enters_at_resynthesis():
    plan = "{done_when: [{file: x}], alternatives: [{nodes: {fix: {run: touch x}}}], nodes: {a: {run: x}}}"
    run = Simulation(plan, {"@done_when": ["failed"]}).run()
    assert [attempt.node for attempt in run.ran] == ["a", "@done_when", "fix", "@done_when"]
    assert run.state.status == "verified"


def test_unknown_goes_to_review_and_a_retry_runs_only_the_checks():
    run = Simulation("nodes: {a: {run: x, retries: 5}, b: {run: x, needs: a}}", {"a": ["unknown"]}).run()
    assert (run.open(), run.states()) == ([("a", "review")], {"a": "executing", "b": "pending"})
    assert [attempt.step for attempt in run.answer("e1", "retry").run().ran] == ["act", "recheck", "act"]


def test_accepting_a_doubtful_precondition_still_runs_the_action():
    run = Simulation("nodes: {a: {pre: [{cmd: x}], run: x}}", {"a": ["unknown pre"]}).run()
    assert run.answer("e1", "accept").run().ran[-1].spec.pre == ()
    assert len(run.ran) == 2


def test_an_action_that_keeps_dying_has_a_ceiling():
    run = Simulation("nodes: {a: {run: x, effect: idempotent}}", {"a": ["died"] * 99}).run()
    assert (len(run.ran), run.open()) == (10, [("a", "exhausted")])


def test_one_bridge_mends_every_failed_item_and_repeats_no_verified_one():
    plan = "nodes: {a: {for_each: [0, 1, 2, 3], run: x, alternatives: [{nodes: {a: {run: y}}}]}}"
    run = Simulation(plan, {f"a[{index}]": ["failed"] for index in (1, 2, 3)}).run()
    assert (run.state.status, run.state.spent.replans) == ("verified", 1)
    assert [commands(run, f"a[{index}]") for index in range(4)] == [["x"], *[["x", "y"]] * 3]


def test_when_slots_are_short_the_longest_path_goes_first():
    plan = "{parallel: 1, nodes: {short: {run: x}, a: {run: x}, b: {run: x, needs: a}, c: {run: x, needs: b}}}"
    assert [attempt.node for attempt in Simulation(plan).run().ran][:2] == ["a", "b"]


def test_a_branch_does_not_wait_for_a_slow_neighbour():
    run = Simulation("nodes: {slow: {run: x}, a: {run: x}, b: {run: x, needs: a}}")
    run.report(next(id for id, lane in run.lanes.items() if lane.attempts[0].node == "a"))
    assert run.states() == {"slow": "executing", "a": "verified", "b": "verified"}


def test_past_the_deadline_nothing_new_starts():
    run = Simulation("{budget: {deadline: 5}, nodes: {a: {run: x}, b: {run: x, needs: a}}}")
    run.now += 10
    assert (run.run().open(), run.states()["b"]) == ([(None, "budget")], "ready")
    assert run.answer("e1", "budget", budget=Budget(deadline="1h")).run().state.status == "verified"


def test_an_escalation_takes_exactly_one_answer_of_a_kind_that_fits():
    run = Simulation("nodes: {a: {run: x}, b: {run: y, approve: true}}", {"a": ALWAYS}).run()
    with pytest.raises(BadInput, match="takes --approve, --reject, --abort"):
        run.answer("e1", "accept")
    run.answer("e2", "accept")
    with pytest.raises(BadInput, match="exactly one answer"):
        run.answer("e2", "retry")


def test_a_repair_does_not_queue_behind_its_siblings():
    nodes = {f"n{n}": {"call": "m:f", "fallbacks": {"call": "m:g"}} for n in range(1200)}
    world = Simulation(Plan.model_validate({"nodes": nodes}), {"n1000": ["failed"]})
    first, second = world.lanes
    world.send([world.carry_out(first, 1), world.carry_out(second)])
    assert next(iter(world.lanes.values())).attempts[0].node == "n1000"
