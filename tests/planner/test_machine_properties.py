"""Random plans, failures, answers and completion orders. `Simulation` checks the invariants after every event."""

import os
import random
import subprocess
import sys

import pytest

from replan.planner.engine import lanes
from replan.planner.engine.machine import Machine
from replan.planner.plan.model import Budget, Plan
from replan.planner.run.messages import Woke
from support.cli import ROOT
from support.random_world import RandomWorld, random_plan
from support.simulation import Simulation, reloaded


@pytest.mark.parametrize("batch", range(4))
def test_every_run_ends_or_escalates_by_itself(batch):
    for seed in range(batch * 100, batch * 100 + 100):
        world = RandomWorld(seed)
        for _ in range(3000):
            if not (world.lanes or world.sleeps):
                break
            world.step(people=False)
        assert world.state.status in ("verified", "waiting"), seed
        assert world.state.spent.replans <= world.state.plan.budget.replans


@pytest.mark.parametrize("batch", range(4))
def test_with_answers_every_run_ends(batch):
    for seed in range(1000 + batch * 100, 1100 + batch * 100):
        world = RandomWorld(seed)
        for _ in range(5000):
            if world.state.ended:
                break
            world.step(people=True)
        assert world.state.ended, seed


def test_a_run_that_is_reloaded_before_every_event_does_the_same():
    for seed in range(2000, 2120):
        kept, loaded = RandomWorld(seed), RandomWorld(seed)
        while not kept.state.ended:
            loaded.machine = Machine(reloaded(loaded.state))
            assert loaded.machine.start(loaded.now)[: len(loaded.lanes)] == list(loaded.state.lanes.values())
            kept.step(people=True)
            loaded.step(people=True)
            assert loaded.state == kept.state, seed
        assert loaded.history == kept.history, seed


def test_lanes_change_no_result(monkeypatch):
    def outcome(seed):
        dice = random.Random(seed)
        plan = random_plan(dice).without({"requires"})
        plan = plan.model_copy(update={"budget": Budget(replans=0)})
        script = {
            id: ["failed"] * dice.choice([0, 0, 1, 5]) for id, node in plan.nodes.items() if node.for_each is None
        }
        world = Simulation(plan, script).run()
        return world.states(), sorted(world.open()), sorted(world.receipts)

    fused = [outcome(seed) for seed in range(150)]
    monkeypatch.setattr("replan.planner.engine.lanes.LONGEST_LANE", 1)
    monkeypatch.setattr("replan.planner.engine.lanes._may_ride", lambda *_: None)
    assert [outcome(seed) for seed in range(150)] == fused


def test_nothing_depends_on_the_hash_seed():
    """A workflow is replayed in another process, and must do there what it did here."""
    code = """
import hashlib
from support.random_world import RandomWorld
digest = hashlib.sha256()
for seed in range(5000, 5060):
    world = RandomWorld(seed, proposer=True)
    while not world.state.ended:
        world.step(people=True)
    digest.update(repr((world.history, world.requests)).encode())
print(digest.hexdigest())
"""
    environments = (os.environ | {"PYTHONHASHSEED": seed} for seed in "12")
    first, second = (
        subprocess.check_output([sys.executable, "-c", code], cwd=ROOT / "tests", env=e) for e in environments
    )
    assert first == second


@pytest.mark.parametrize("seed", range(3))
def test_lanes_change_no_result_and_quick_nodes_share_them(seed, monkeypatch):
    dice = random.Random(seed)
    needs = [[f"n{n // 30 * 30 - dice.randint(1, 30)}" for _ in range(2)] if n >= 30 else [] for n in range(450)]
    plan = Plan.model_validate({"nodes": {f"n{n}": {"run": "x", "needs": each} for n, each in enumerate(needs)}})
    script = {f"n{n}": ["failed"] for n in dice.sample(range(390, 450), 5)}
    monkeypatch.setattr(Simulation, "_check", lambda self: None)  # Each lane's order is still checked.
    fused = Simulation(plan, script).run()
    monkeypatch.setattr(lanes, "LONGEST_LANE", 1)
    apart = Simulation(plan, script).run()
    assert (fused.states(), sorted(fused.open())) == (apart.states(), sorted(apart.open()))
    assert sorted(each.node for each in fused.ran) == sorted(each.node for each in apart.ran)
    assert fused.state.lanes_made < 0.75 * apart.state.lanes_made


@pytest.mark.parametrize("seed", range(6))
def test_instant_calls_share_wide_lanes_within_the_slots_and_no_result_changes(seed, monkeypatch):
    dice = random.Random(seed)
    kinds = [{"call": "m:f"}] * 30 + [{"run": "x"}, {"call": "m:f", "pre": {"env": "X"}}, {"call": "m:f", "retries": 1}]
    nodes = {
        f"n{n}": dice.choice(kinds) | {"needs": [f"n{dice.randrange(n)}"] * (n > 150) if n else []} for n in range(200)
    }
    plan = Plan.model_validate({"parallel": dice.choice([3, 16]), "nodes": nodes})
    script = {id: ["failed"] for id in dice.sample(list(nodes), 5)}
    monkeypatch.setattr(Simulation, "seconds", 1e-5)

    def run():
        world, widths = Simulation(plan, script), []
        while world.lanes or world.sleeps:
            for lane in (each for each in world.lanes.values() if each.slots > 1):
                widths.append(lane.slots)
                assert all(each.spec.call and not each.spec.pre for each in lane.attempts)
                assert all(world.verified.issuperset(world.needs(each.node)) for each in lane.attempts)
            if world.lanes:
                world.send([world.carry_out(id, dice.choice([None, 3])) for id in list(world.lanes)])
            else:
                world.send(Woke(world.sleeps.pop()))
        return (world.states(), sorted(world.open()), sorted(world.receipts)), widths

    wide, widths = run()
    monkeypatch.setattr(lanes, "_slots_for", lambda *_: 0)
    assert (widths != [], run()) == (True, (wide, []))
