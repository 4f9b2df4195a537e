"""Nothing outside a bridge builds on its files before its trial is won. Proposers and outcomes are scripted."""

import random

import pytest

from replan.planner.evidence import Fact
from replan.planner.plan.model import Plan
from replan.planner.run.messages import Lane, Sample, Vetted
from support.random_world import RandomWorld, random_plan
from support.simulation import Simulation

FIX = {"nodes": {"fix": {"run": "fix"}}}


class Watched(RandomWorld):
    """It keeps its own account of whose files are in the workspace, and of which attempts could see them."""

    def __init__(self, seed):
        self.present, self.seen, self.rests_on, self.accounted = {}, {}, {}, 0
        self.dice, self.failure_rate, self.writes_code = random.Random(seed), 0.35, seed % 2 == 0
        plan = random_plan(self.dice).written() | {"parallel": 4, "budget": {"replans": 12, "repairs": 1}}
        plan["nodes"] |= {f"apart{n}": {"run": f"apart {n}"} for n in range(4)}
        plan["nodes"]["written"] = {"goal": "g", "generate": {"writes": ["f"]}, "post": [{"cmd": "c"}]}
        Simulation.__init__(self, Plan.model_validate(plan), proposer=self.propose)

    def propose(self, request):
        word = f"w{self.dice.randrange(999)}"
        if request["kind"] == "generate":
            return Sample({"output": word}, key=word)
        if request["kind"] == "repair" or self.dice.random() < 0.3:
            return self.random_proposal(request)
        return {"nodes": {word: {"run": word}}}

    def vet(self, errand):
        return super().vet(errand) if errand.steps else Vetted("post", self.dice.choice(["pass", "fail", "fail"]), 0)

    def result(self, attempt):
        return "verified" if attempt.spec.generate else super().result(attempt)

    def trial_of(self, id):
        return next((failed for failed, trial in self.state.trials.items() if id in (failed, *trial.added)), None)

    def report(self, lane_id, most=None, running=False):
        attempt = self.lanes[lane_id].attempts[0]
        if attempt.errand and attempt.errand.kind == "take_back":
            self.move(attempt.errand)
        super().report(lane_id, most, running)

    def move(self, errand):
        if errand.to == "in":
            self.present[errand.node] = {"stays": None}
        elif errand.node in self.present:
            self.present.pop(errand.node)["stays"] = False

    def errand(self, lane, errand):
        outcome = super().errand(lane, errand)
        if errand.kind == "take_back" and errand.to == "in" and self.dice.random() < 0.2:
            outcome.facts = [Fact("a file", "no change", "changed")]
        return outcome

    def send(self, event):
        if hasattr(event, "outcomes"):
            for attempt, outcome in zip(self.state.lanes[event.lane].attempts, event.outcomes, strict=False):
                failed = self.trial_of(attempt.node)
                if failed and attempt.node != failed and outcome.result == "verified" and outcome.changes:
                    self.present.setdefault(failed, {"stays": None})
                    self.look()
        super().send(event)

    def look(self):
        for errand in self.machine._board.errands():
            if errand.kind == "vet" and not errand.steps and errand.node in self.state.nodes:
                assert set(self.present) <= {self.trial_of(errand.node)}, "a candidate is checked beside a bridge"
        for attempt in (each for lane in self.state.lanes.values() for each in lane.attempts if each.node[0] != "@"):
            others = [files for failed, files in self.present.items() if failed != self.trial_of(attempt.node)]
            if attempt.step not in ("expand", "gather"):
                self.seen.setdefault((attempt.node, attempt.number), []).extend(others)

    def _take(self, commands):
        super()._take(commands)
        for entry in self.history[self.accounted :]:
            if entry.kind == "kept" and entry.node in self.present:
                self.present.pop(entry.node)["stays"] = True
        for entry in self.history[self.accounted :]:
            if entry.kind == "verified" and "attempt" in entry.data:
                assert all(files["stays"] for files in self.seen.get((entry.node, entry.data["attempt"]), ()))
        self.accounted = len(self.history)
        for attempt in (each for lane in commands if isinstance(lane, Lane) for each in lane.attempts):
            if (trial := self.state.trials.get(attempt.node)) and trial.commits and self.state.status != "stopping":
                assert attempt.node in self.present, "the node to mend runs without its bridge's files"
        self.look()
        stopped = self.state.requires.status == "escalated" or self.state.status != "waiting"
        if not stopped:
            assert not self.present and not self.machine._board.startable, "a wait for a person blocks other nodes"


@pytest.mark.parametrize("batch", range(2))
def test_no_verdict_rests_on_files_that_were_taken_out_and_no_wait_blocks_others(batch):
    tempted = 0
    for seed in range(7000 + batch * 30, 7030 + batch * 30):
        world = Watched(seed)
        assert world.ends(reloading_every=11), seed
        tempted += any(files["stays"] is False for seen in world.seen.values() for files in seen)
    assert tempted


def beside(slow, script):
    """The trial of `a` is over, and `slow` has yet to report."""
    plan = f"{{budget: {{replans: 1}}, nodes: {{slow: {slow}, a: {{run: a}}, next: {{needs: slow, run: n}}}}}}"
    run = Simulation(plan, {"a": script}, lambda _: FIX)
    while others := [id for id, lane in run.lanes.items() if lane.attempts[0].node != "slow"]:
        run.report(others[0])
    return run


def test_a_slow_sibling_does_not_hold_up_a_bridge():
    run = beside("{run: slow}", ["failed"])
    assert (run.states()["a"], run.states()["slow"]) == ("verified", "executing")
    assert run.run().state.status == "verified"


@pytest.mark.parametrize(
    ("slow", "steps", "state"),
    [
        ("{run: s, effect: idempotent}", ["act", "act"], "verified"),
        ("{run: s, post: {file: f, contains: x}}", ["act", "recheck"], "verified"),
        ("{run: s, post: {file: f}}", ["act"], "executing"),
    ],
)
def test_what_ran_beside_a_lost_bridge_is_judged_anew_and_no_effect_is_repeated(slow, steps, state):
    run = beside(slow, ["failed", "failed"]).run()
    assert ([each.step for each in run.ran if each.node == "slow"], run.states()["slow"]) == (steps, state)
    assert (("slow", "review") in run.open()) == (state == "executing")


def test_undo_reaches_a_node_whose_verdict_was_still_withheld():
    run = Simulation("nodes: {slow: {run: s, undo: {run: u}}, a: {run: a}}", {"a": ["failed"]}, lambda _: FIX)
    while not run.state.trials:
        run.report(max(run.lanes))
    run.report(min(run.lanes))
    assert (run.ran[-1].node, run.states()["slow"]) == ("slow", "executing")
    assert run.answer(None, "abort", undo=True).run().ran[-1].spec.run == "u"


def test_a_node_that_is_accepted_gets_its_bridges_files_back_first():
    plan = "nodes: {a: {run: a}, b: {needs: a, run: b}}"
    run = Simulation(plan, {"a": ["failed", "in_doubt"]}, lambda _: FIX).run().answer("e1", "accept")
    assert ([lane.attempts[0].errand.to for lane in run.lanes.values()], run.states()["a"]) == (["in"], "executing")
    assert run.run().state.status == "verified"
