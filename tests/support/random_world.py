"""Random plans, outcomes, answers and proposals, all scripted from a seed."""

import random

from replan.planner.engine.machine import Machine
from replan.planner.errors import BadInput
from replan.planner.people.escalations import choices
from replan.planner.plan.load import checked
from replan.planner.plan.model import Bridge, Budget, Plan
from replan.planner.run.board import Board
from replan.planner.run.messages import REQUIRES, Sample, Woke, split_id
from support.simulation import STATE, Simulation, reloaded

CHECK = [{"env": "X"}]


def random_bridge(dice, id, ids):
    """Often valid, and often not: it may touch anything, make a cycle or drop a need."""
    new = f"new{dice.randrange(4)}"
    nodes = {new: {"run": f"make {new}", "needs": dice.sample(ids, dice.choice([0, 0, 1]))}}
    if id in ids and dice.random() < 0.8:
        nodes[id] = dice.choice([{"needs": [new]}, {"run": "other"}])
    if dice.random() < 0.3:
        nodes[dice.choice(ids)] = {"needs": [new]}
    return {"nodes": nodes, "drop": dice.sample(ids, dice.choice([0, 0, 0, 1]))}


def random_plan(dice):
    ids = [f"n{index}" for index in range(dice.randint(1, 14))]
    chain, nodes = dice.random() < 0.3, {}
    for index, id in enumerate(ids):
        needs = ids[max(0, index - 1) : index] if chain else dice.sample(ids[:index], min(index, dice.randint(0, 3)))
        options = {
            "pre": CHECK,
            "retries": 1,
            "effect": dice.choice(["idempotent", "irreversible"]),
            "approve": dice.random() < 0.3,
            "for_each": list(range(dice.choice([0, 2, 9]))),
            "fallbacks": [{"run": "fallback"}],
            "post": [{"expr": "output != ''"}],
            "replaceable": True,
            "undo": {"run": "undo"},
            "alternatives": [random_bridge(dice, id, ids) for _ in range(2)],
        }
        nodes[id] = {"run": f"do {id}", "needs": needs} | {k: v for k, v in options.items() if dice.random() < 0.3}
    extras = {
        "notify": ["json://localhost"],
        "requires": CHECK,
        "done_when": CHECK,
        "budget": {"churn": 0.1, "replans": 9},
    }
    extras = {key: value for key, value in extras.items() if dice.random() < 0.4}
    return checked(Plan.model_validate({"nodes": nodes, "parallel": dice.choice([1, 2, 16])} | extras), {})


class RandomWorld(Simulation):
    def __init__(self, seed, proposer=False):
        self.dice = random.Random(seed)
        self.writes_code = seed % 2 == 0
        self.failure_rate = self.dice.choice([0, 0.15, 0.4])
        super().__init__(random_plan(self.dice), proposer=proposer and self.random_proposal)

    def random_proposal(self, request):
        dice = self.dice
        action = {"run": f"try {dice.randrange(30)}"}
        if dice.random() < 0.2:
            return dice.choice(
                [{"give_up": "no"}, {"nodes": 1}, Sample(flaw="cut off"), Sample(stop="outage", flaw="x")]
            )
        if request["kind"] == "repair":
            return {"action": action}
        ids, id = list(self.state.plan.nodes), split_id(request["node"]["id"])[0]
        bridge = random_bridge(dice, id, ids)
        bridge["nodes"] |= {f"more{dice.randrange(9)}": action}
        bridge["drop"] += [id] * (dice.random() < 0.3)
        return bridge | {"nodes": {key: node for key, node in bridge["nodes"].items() if key not in bridge["drop"]}}

    def result(self, attempt):
        if attempt.step == "gather" or self.dice.random() >= self.failure_rate:
            return super().result(attempt)
        if attempt.step == "expand":
            return "unmet"
        if attempt.node.startswith("@") or attempt.step == "recheck":
            return self.dice.choice(["failed", "unknown"])
        if attempt.guard and self.dice.random() < 0.1:
            return "unboxed"
        before = ["unmet", "unknown pre"] if attempt.spec.pre and not attempt.begun else []
        return self.dice.choice(["failed", "failed", "failed", "unknown", "died", "in_doubt", *before])

    def step(self, people):
        dice = self.dice
        if people and self.state.escalations and (dice.random() < 0.3 or self.state.status == "waiting"):
            self.random_answer()
        elif self.sleeps and (not self.lanes or dice.random() < 0.3):
            self.send(Woke(self.sleeps.pop(dice.randrange(len(self.sleeps)))))
        else:
            lane = dice.choice(list(self.lanes.values()))
            most = dice.randint(0, len(lane.attempts))
            self.report(lane.id, most, running=most == 0 or dice.random() < 0.5)

    def ends(self, reloading_every):
        for step in range(5000):
            if self.state.ended:
                return True
            if step % reloading_every == 0:
                self.machine = Machine(reloaded(self.state))
            self.step(people=True)
        return False

    def random_answer(self):
        dice, escalation = self.dice, self.dice.choice(list(self.state.escalations.values()))
        *others, abort = choices(Board(self.state), escalation)
        choice = abort if dice.random() < 0.02 else dice.choice(others)
        node = split_id(escalation.node or REQUIRES)[0]
        more = {
            "run": "mend",
            "bridge": Bridge.model_validate(random_bridge(dice, node, list(self.state.plan.nodes))),
            "budget": Budget(replans=dice.randint(0, 20), churn=dice.choice([0.1, 50])),
        }
        before = STATE.dump_json(self.state)
        try:
            self.answer(
                escalation.id, choice, undo=choice == "abort", **{key: more[key] for key in more if key == choice}
            )
        except BadInput:
            assert STATE.dump_json(self.state) == before, "a refused answer changed the run"
