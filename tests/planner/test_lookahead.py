"""Lanes that go out before their needs are verified. Outcomes are scripted, and reports overtake one another."""

import random

import pytest

from replan.planner.engine import lookahead
from replan.planner.plan.model import Budget
from replan.planner.run.messages import Woke
from support.random_world import RandomWorld, random_plan
from support.simulation import Simulation


def roomy_plan(dice):
    plan = random_plan(dice).without({"requires", "notify"})
    nodes = {id: node.without({"for_each", "approve"}) for id, node in plan.nodes.items()}
    return plan.model_copy(update={"nodes": nodes, "parallel": 20})


def shuffle(world, dice):
    """Carry out a lane, or deliver a report that has been on its way."""
    if world.in_transit and (not world.lanes or dice.random() < 0.4):
        world.send(world.in_transit.pop(dice.choice(list(world.in_transit))))
    elif world.lanes:
        ready = [id for id, lane in world.lanes.items() if world.has_its_needs(lane)]
        id = dice.choice(ready if ready and dice.random() < 0.9 else list(world.lanes))
        world.in_transit[id] = world.carry_out(id, dice.choice([None, None, 1, 0]), running=True)
    else:
        world.send(Woke(world.sleeps.pop()))


class Roomy(RandomWorld):
    def __init__(self, seed):
        self.dice, self.failure_rate = random.Random(seed), 0.2
        Simulation.__init__(self, roomy_plan(self.dice))


@pytest.mark.parametrize("batch", range(2))
def test_with_bridges_answers_and_aborts_every_invariant_holds(batch):
    early = 0
    for seed in range(batch * 150, batch * 150 + 150):
        world = Roomy(seed)
        for _ in range(5000):
            if world.state.ended:
                break
            early += any(lane.after for lane in world.lanes.values())
            if world.state.escalations and (world.dice.random() < 0.2 or world.state.status == "waiting"):
                world.random_answer()
            elif world.dice.random() < 0.005:
                world.answer(None, "abort")
            else:
                shuffle(world, world.dice)
        assert world.state.ended, seed
    assert early > 500


def test_going_out_early_changes_no_result(monkeypatch):
    def result(seed):
        dice = random.Random(seed)
        plan = roomy_plan(dice).model_copy(update={"budget": Budget(replans=0)})
        world = Simulation(plan, {id: ["failed"] * dice.choice([0, 0, 0, 1, 5]) for id in plan.nodes})
        while world.lanes or world.sleeps or world.in_transit:
            shuffle(world, dice)
        return world.states(), sorted(world.open()), sorted(world.receipts)

    early = [result(seed) for seed in range(150)]
    monkeypatch.setattr(lookahead, "dispatch", lambda board: None)
    assert [result(seed) for seed in range(150)] == early
