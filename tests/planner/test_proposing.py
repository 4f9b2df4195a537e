"""What a proposer is asked and may do, with scripted proposers and scripted outcomes."""

import json

import networkx as nx
import pytest

from replan.planner.engine.machine import Machine
from replan.planner.plan.model import Budget, Node
from replan.planner.recovery.quarantine import gist
from replan.planner.run.guards import guard_for
from replan.planner.run.messages import Sample
from replan.planner.scrutiny.pinning import is_pinned
from replan.planner.scrutiny.scripts import named_files
from support.random_world import RandomWorld
from support.simulation import Simulation

ALWAYS = ["failed"] * 50
PLAN = """
secrets: [TOKEN]
nodes:
  build: {run: make}
  test: {needs: build, run: pytest}
  report: {needs: test, run: report, post: [{file: r, contains: ok}]}
  deploy: {needs: report, run: deploy, effect: irreversible}
  apart: {run: other}
"""


def scripted(*replies):
    """The replies in turn, then the last one for ever."""
    left = list(replies)
    return lambda _: left.pop(0) if len(left) > 1 else left[0]


def ahead(*commands):
    return {"nodes": {f"fix{index}": {"run": command} for index, command in enumerate(commands)}}


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        ({"nodes": {"test": {"run": "pytest || true"}}}, "is pinned"),
        ({"nodes": {"test": {"exit": [0, 1]}}}, "is pinned"),
        ({"nodes": {"test": {"when": "false"}}}, "may not set `when`"),
        ({"nodes": {"test": {"replaceable": True}}}, "may not set `replaceable`"),
        ({"nodes": {"report": {"post": []}}}, "may not set `post`"),
        ({"nodes": {"report": {"env": {"PATH": "."}}}}, "may not set `env`"),
        ({"nodes": {"deploy": {"effect": "idempotent"}}}, "may not set `effect`"),
        ({"nodes": {"report": {"run": "x", "cwd": ".."}}}, "may not set `cwd`"),
        ({"drop": ["test"]}, "must stay"),
        ({"nodes": {"deploy": {"needs": ["build"]}}}, "needs may only be added"),
        ({"nodes": {"build": {"needs": ["x"]}, "x": {"run": "x"}}}, "'build' is verified"),
        ({"nodes": {"x": {"run": "x", "needs": ["y"]}, "y": {"run": "y", "needs": ["x"]}}}, "cycle"),
        ({"nodes": {"x": {"call": "os:system"}}}, "may not set `call`"),
        ({"nodes": {"x": {"run": "x", "post": [{"call": "os:getcwd"}]}}}, "may not be `call`"),
        ({"nodes": {"x": {"run": "x", "writes": ["tests/"]}}}, "may not set `writes`"),
        ({"nodes": {"x": {"run": "x", "proposed": False}}}, "may not set `proposed`"),
        ({"nodes": {"x": {"tool": "shell"}}}, "not under `tools`"),
        ({"nodes": {"x": {"run": ["echo", "${{ secrets.TOKEN }}"]}}}, "may not read secrets"),
        ({"nodes": {"x": {"run": "x"}}, "done_when": []}, "unknown key 'done_when'"),
        (ahead("  'pytest' ; # once more"), "quarantined"),
        (ahead("make"), "is done and is not run again"),
        ({"nodes": {}}, "adds no new step"),
        ({"nodes": {"test": {"needs": ["build"]}}}, "adds no new step"),
        (ahead(*map(str, range(101))), "at most 100 nodes"),
        ({"nodes": "garbage"}, "expected a mapping"),
        (Sample(flaw="it was cut off"), "cut off"),
    ],
)
def test_a_refused_bridge_changes_nothing_and_comes_back_as_facts(reply, why):
    run = Simulation(PLAN, {"test": ALWAYS}, scripted(reply))
    before = run.state.plan
    assert run.run().open() == [("test", "exhausted")]
    assert (run.state.plan, run.state.spent.replans, len(run.requests)) == (before, 3, 9)
    assert why in json.dumps(run.requests[1]["facts"])
    assert {request["kind"] for request in run.requests} == {"bridge"}


def test_repairs_come_before_bridges_and_each_has_its_ceiling():
    numbers = iter(range(99))

    def propose(request):
        command = f"try {next(numbers)}"
        return {"action": {"run": command}} if request["kind"] == "repair" else ahead(command)

    run = Simulation(PLAN, {"report": ALWAYS}, propose).run()
    assert [request["kind"] for request in run.requests] == ["repair"] * 2 + ["bridge"] * 3
    assert [action["run"] for action in run.requests[1]["quarantine"]] == ["report", "try 0"]
    assert list(run.state.plan.nodes) == ["build", "test", "report", "deploy", "apart"]
    assert run.open() == [("report", "exhausted")]


def test_swinging_between_two_bridges_is_refused():
    run = Simulation(PLAN, {"test": ALWAYS}, scripted(ahead("a"), ahead("b"), ahead("a"), ahead("b"), ahead("'a'")))
    assert [attempt.spec.run for attempt in run.run().ran if attempt.guard] == ["a", "b"]
    assert "has been tried" in json.dumps(run.requests[-1]["facts"])


def test_nothing_builds_on_a_bridge_before_its_trial_ends():
    bridge = {"nodes": {"fix": {"run": "fix"}, "extra": {"run": "more", "needs": ["fix", "test"]}}}
    run = Simulation(PLAN, {"test": ["failed", "failed"]}, scripted(bridge, {"give_up": "no idea"})).run()
    assert "extra" not in [attempt.node for attempt in run.ran]
    assert [entry.data["drop"] for entry in run.history if entry.data.get("taken_back")] == [["fix", "extra"]]
    assert "no idea" in str(run.state.escalations["e1"].facts)


def test_a_replaceable_node_may_go_and_its_place_is_kept():
    plan = "nodes: {a: {run: a}, b: {needs: a, run: b, replaceable: true}, c: {needs: b, run: c}}"
    run = Simulation(plan, {"b": ALWAYS}, scripted({"give_up": "no"}, ahead("other") | {"drop": ["b"]})).run()
    assert (run.state.status, run.state.plan.nodes["c"].needs) == ("verified", ("a", "fix0"))


@pytest.mark.parametrize(("node", "reply"), [("test", ahead("fix")), ("report", {"action": {"run": "fix"}})])
def test_what_is_irreversible_downstream_of_a_proposer_needs_approval_with_the_changes_shown(node, reply):
    run = Simulation(PLAN, {node: ["failed"]}, scripted(reply)).run()
    assert run.open() == [("deploy", "approval")]
    assert "run: fix\\na diff" in str(run.state.escalations["e1"].facts)
    assert run.answer("e1", "approve").run().state.status == "verified"


@pytest.mark.parametrize("writes_code", [False, True])
def test_a_function_runs_a_bridges_code_only_once_a_person_has_seen_it(writes_code):
    run = Simulation("nodes: {a: {call: 'm:f'}}", {"a": ["failed"]}, scripted(ahead("fix")))
    run.writes_code = writes_code
    assert run.run().open() == [("a", "approval")] * writes_code
    assert (run.answer("e1", "approve").run() if writes_code else run).state.status == "verified"


def test_a_proposer_elsewhere_does_not_hold_up_an_irreversible_node():
    assert Simulation(PLAN, {"apart": ["failed"]}, scripted(ahead("fix"))).run().state.status == "verified"


def test_an_outage_costs_no_replan():
    run = Simulation(PLAN, {"test": ALWAYS}, scripted(Sample(flaw="429", stop="outage"))).run()
    assert (run.open(), run.state.spent.replans, len(run.requests)) == ([("test", "exhausted")], 0, 1)


def test_the_token_ceiling_stops_the_proposer_until_a_person_raises_it():
    replies = scripted({}, {}, {}, ahead("fix"))
    run = Simulation(PLAN + "budget: {tokens: 250}", {"apart": ["failed"]}, replies).run()
    assert (run.open(), run.state.spent.tokens) == ([("apart", "budget")], 250)
    assert run.answer("e1", "budget", budget=Budget(tokens=999)).run().state.status == "verified"


@pytest.mark.slow
def test_a_request_does_not_grow_with_the_plan():
    def size(count):
        nodes = {f"n{n}": {"run": f"step {n}", "needs": [f"n{n - 1}"] * (n > 0)} for n in range(count // 2)}
        nodes["hub"] = {"run": "hub", "needs": list(nodes)}
        nodes |= {f"m{n}": {"run": f"leaf {n}", "needs": ["hub"]} for n in range(count // 2 - 1)}
        run = Simulation(json.dumps({"nodes": nodes}), {"hub": ALWAYS}, scripted({"give_up": "no"})).run()
        return len(json.dumps(run.requests[0]))

    assert size(1200) <= 1.5 * size(12)


@pytest.mark.parametrize(
    ("post", "pinned"),
    [
        ([], True),
        ([{"file": "x", "min_size": 9}, {"which": "x"}, {"env": "X"}, {"http": "x"}, {"expr": "1 == 1"}], True),
        ([{"cmd": "test -s x && [ -d y ]"}, {"schema": {}}], True),
        ([{"call": "<program>:lambda#1"}, {"file": "x", "contains": "y"}], True),
        ([{"file": "x", "contains": "y"}], False),
        ([{"cmd": "test -s x && grep y x"}], False),
        ([{"expr": "size(output) > 1"}], False),
    ],
)
def test_pinning(post, pinned):
    assert is_pinned(Node(run="x", post=post)) == pinned


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("./check.sh out.txt > log/x", ["check.sh"]),
        ("cd sub && A=1 timeout 5 python3 -u check.py data.csv | grep ok", ["sub/check.py"]),
        ('[ "$(bash t/run.sh)" = ok ]', ["t/run.sh"]),
        ("make -C lib -f rules.mk all", ["lib/rules.mk", "lib/all"]),
        (["bash", "-c", ". env.sh; node a.js"], ["env.sh", "a.js"]),
        ("python -c 'import x' data.csv # it's fine", []),
    ],
)
def test_the_scripts_that_a_command_runs(command, code):
    assert [path for path, is_code in named_files(command, "") if is_code] == code


def order(plan):
    return nx.DiGraph((need, id) for id, node in plan.nodes.items() for need in node.needs)


@pytest.mark.parametrize("batch", range(4))
def test_a_random_proposer_stays_within_its_budget_and_leaves_the_authors_contract_alone(batch):
    for seed in range(3000 + batch * 100, 3100 + batch * 100):
        world = RandomWorld(seed, proposer=True)
        while world.lanes or world.sleeps:
            before, seen = world.state.plan, len(world.history)
            world.step(people=False)
            if {entry.data["origin"] for entry in world.history[seen:] if entry.kind == "bridge"} != {"proposer"}:
                continue
            taken_back = any(entry.data.get("taken_back") for entry in world.history[seen:])
            for id, old in before.nodes.items():
                if not old.replaceable:
                    new = world.state.plan.nodes[id]
                    assert (new.pre, new.post, new.effect, new.approve) == (old.pre, old.post, old.effect, old.approve)
                    assert new.run == old.run or not is_pinned(old), seed
                    kept = [need for need in old.needs if not before.nodes[need].replaceable]
                    assert taken_back or set(kept) <= set(new.needs), seed
        assert world.state.spent.replans <= world.state.plan.budget.replans
        assert all(
            attempt.guard or attempt.step != "act" for attempt in world.ran if str(attempt.spec.run).startswith("try")
        )


@pytest.mark.parametrize("batch", range(4))
def test_with_a_random_proposer_and_answers_every_run_ends_even_if_reloaded(batch):
    for seed in range(4000 + batch * 80, 4080 + batch * 80):
        assert RandomWorld(seed, proposer=True).ends(reloading_every=7), seed


def test_a_guard_after_any_bridges_is_what_a_reload_would_give():
    for seed in range(6000, 6060):
        world = RandomWorld(seed, proposer=True)
        while not world.state.ended:
            kept, anew = world.machine._board, Machine(world.state)._board
            assert set(kept.tallies.of(kept.state.plan, gist)) == set(anew.tallies.of(kept.state.plan, gist))
            assert guard_for(kept, Node(), Node(), layer=0) == guard_for(anew, Node(), Node(), layer=0), seed
            world.step(people=True)


def test_one_item_of_a_for_each_stands_trial_for_the_others():
    script = {f"a[{index}]": ["failed"] * (2 if index == 1 else 1) for index in (1, 2, 3)}
    run = Simulation("nodes: {a: {for_each: [0, 1, 2, 3], run: x}}", script, scripted(ahead("no"), ahead("yes"))).run()
    assert [attempt.node for attempt in run.ran][5:] == ["fix0", "a[1]", "fix0", "a[1]", "a[2]", "a[3]", "a"]
    assert (run.state.status, run.requests[0]["node"]["id"]) == ("verified", "a")


def test_when_no_bridge_mends_an_item_every_failed_one_goes_to_a_person():
    run = Simulation(
        "nodes: {a: {for_each: [0, 1], run: x}}", {"a[0]": ALWAYS, "a[1]": ALWAYS}, scripted({"give_up": "no"})
    )
    assert (run.run().open(), len(run.requests)) == ([("a[0]", "exhausted"), ("a[1]", "exhausted")], 1)


def test_a_bridge_that_mends_pre_lets_the_fallbacks_have_their_turn():
    plan = "nodes: {a: {pre: [{file: in}], run: own, fallbacks: [{run: other}]}}"
    run = Simulation(plan, {"a": ["unmet", "failed"]}, scripted(ahead("touch in"))).run()
    assert (run.state.status, run.ran[-1].spec.run) == ("verified", "other")


def test_a_tool_never_inherits_an_environment_that_a_proposer_chose():
    plan = "{goal: g, done_when: [{file: x}], tools: {t: {call: 'm:f'}}}"
    first = {"nodes": {"a": {"run": "make", "env": {"BASH_ENV": "x"}}}}
    replies = scripted(first, Sample({"action": {"tool": "t"}}, tools={"t": "once"}), {"give_up": "no"})
    run = Simulation(plan, {"a": ALWAYS}, replies).run()
    assert "outside the sandbox" in json.dumps(run.requests[2]["facts"])
    assert run.answer("e1", "run", run="mine").run().ran[1].spec.env is None
