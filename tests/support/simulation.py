"""The state machine with scripted outcomes in place of a worker. Its invariants are checked after every event."""

import networkx as nx
from pydantic import TypeAdapter

from replan.planner.engine.machine import Machine
from replan.planner.evidence import Fact
from replan.planner.plan.load import load_plan
from replan.planner.run.messages import (
    DONE_WHEN,
    REQUIRES,
    Answer,
    Lane,
    Outcome,
    Record,
    Report,
    Sample,
    Sleep,
    Vetted,
    Woke,
    child_id,
    split_id,
)
from replan.planner.run.state import RULES, RunState
from replan.planner.run.states import TRANSITIONS

STATE = TypeAdapter(RunState)
STATES = {state for move in TRANSITIONS for state in move}


def reloaded(state):
    return STATE.validate_json(STATE.dump_json(state, exclude_unset=True))


class Simulation:
    writes_code = False
    seconds = 0.001
    """How long each attempt takes."""

    def __init__(self, plan, script=None, proposer=None):
        """`script` maps a node to the results of its attempts. Any other attempt is verified."""
        self.machine = Machine(
            RunState(load_plan(plan, "plan.yaml") if isinstance(plan, str) else plan, bool(proposer), RULES)
        )
        self.proposer, self.requests, self.rehearsed = proposer, [], []
        self.script = {node: list(results) for node, results in (script or {}).items()}
        self.now = 1000.0
        self.lanes, self.sleeps, self.history, self.ran, self.verified = {}, [], [], [], set()
        self.receipts, self.outcomes, self.in_transit = set(), {}, {}
        self._take(self.machine.start(self.now))

    @property
    def state(self):
        return self.machine.state

    def states(self):
        return {id: node.state for id, node in self.state.nodes.items()}

    def open(self):
        return [(each.node, each.reason) for each in self.state.escalations.values()]

    def kinds(self, node):
        return [entry.kind for entry in self.history if entry.node == node]

    def result(self, attempt):
        scripted = self.script.get(attempt.node)
        return scripted.pop(0) if scripted else "expanded" if attempt.step == "expand" else "verified"

    def report(self, lane_id, most=None, running=False):
        self.send(self.carry_out(lane_id, most, running))

    def carry_out(self, lane_id, most=None, running=False):
        """Carry out a lane as a worker would: in order, and no further than its first failure."""
        lane, outcomes = self.lanes.pop(lane_id), []
        if errand := lane.attempts[0].errand:
            return Report(lane_id, [self.errand(lane, errand)])
        if not self.has_its_needs(lane):
            return Report(lane_id, [])
        if lane.after and (stored := self.outcomes.get((lane.attempts[0].node, lane.attempts[0].number))):
            return Report(lane_id, [stored])
        for attempt in lane.attempts[:most]:
            assert (attempt.node, attempt.number) not in self.receipts, "a receipt was reused"
            assert attempt.node not in self.verified or attempt.step == "undo", "a verified node ran again"
            self.receipts.add((attempt.node, attempt.number))
            self.ran.append(attempt)
            result = "cancelled" if lane.stop else self.result(attempt)
            result = "rehearsed" if result == "verified" and attempt.guard and attempt.guard.rehearsal else result
            asks = attempt.spec.generate or attempt.spec.ask
            result = "opened" if result == "verified" and asks and attempt.step == "act" else result
            began = None if result in ("unmet", "expanded", "unknown pre", "unboxed") else self.now
            facts = [] if result in ("verified", "expanded", "opened") else [Fact("scripted", "success", result)]
            items = len(attempt.spec.for_each) if result == "expanded" else 0
            outcomes.append(
                Outcome(
                    result.split()[0],
                    began,
                    self.now + self.seconds,
                    facts,
                    items,
                    changes=attempt.guard and "a diff",
                    changed_code=self.writes_code,
                )
            )
            self.outcomes[attempt.node, attempt.number] = outcomes[-1]
            if result == "opened":
                continue
            if result != "verified":
                running = False
                break
        running = running and len(outcomes) < len(lane.attempts) and not lane.stop
        return Report(lane_id, outcomes, running)

    def has_its_needs(self, lane):
        """Whether a lane that went out early may start. If so, it must be what the plan now says."""
        if not all(need in self.outcomes and self.outcomes[need].result == "verified" for need in lane.after):
            return False
        for attempt in lane.attempts if lane.after else ():
            assert set(self.needs(attempt.node)) <= self.verified | {need for need, _ in lane.after}
            assert attempt.spec.run == self.machine._board.current(attempt.node).run
        return True

    def errand(self, lane, errand):
        outcome = Outcome("verified", self.now, self.now)
        if lane.dismissed:
            outcome.result = "cancelled"
        elif errand.kind == "draw":
            outcome.sample = self.draw(errand)
        elif errand.kind == "vet":
            outcome.vetted = self.vet(errand)
            outcome.facts = [Fact("scripted", "success", errand.candidate)] * (outcome.vetted.verdict != "pass")
        return outcome

    def vet(self, errand):
        """A rehearsal fails at the first step whose command says so."""
        self.rehearsed.append([step.node for step in errand.steps])
        bad = next((turn for turn, step in enumerate(errand.steps) if "false" in (step.spec.run or "")), None)
        return Vetted("post", "pass", 1.0) if bad is None else Vetted("post", "fail", bad / len(errand.steps))

    def draw(self, errand):
        self.requests.append(errand.request)
        reply = self.proposer(errand.request)
        return reply if isinstance(reply, Sample) else Sample(reply, tokens=min(100, errand.tokens))

    def run(self):
        while self.lanes or self.sleeps:
            if self.lanes:
                self.report(min(self.lanes))
            else:
                self.send(Woke(self.sleeps.pop(0)))
        return self

    def answer(self, escalation, choice, **more):
        self.send(Answer(escalation, choice, "tester", **more))
        return self

    def send(self, event):
        self.now += 0.01
        self._take(self.machine.handle(event, self.now))

    def _take(self, commands):
        for command in commands:
            match command:
                case Lane():
                    if command.id not in self.lanes and not (
                        command.stop or command.cleanup or command.attempts[0].errand
                    ):
                        self._check_needs(command)
                    if command.id not in self.in_transit:
                        self.lanes[command.id] = command
                case Sleep() if not command.node.startswith("@e"):
                    self.sleeps.append(command.node)
                case Record():
                    self.history += command.entries
                    for entry in command.entries:
                        self.verified |= {entry.node} if entry.kind == "verified" else set()
                        self.verified -= set(entry.data["drop"] if entry.data.get("taken_back") else ())
                        for group in entry.data.get("drop", ()):
                            self.verified = {id for id in self.verified if not id.startswith(f"{group}[")}
        self._check()

    def needs(self, id):
        if id in (REQUIRES, DONE_WHEN):
            return [] if id == REQUIRES else [other for other in self.state.nodes if other != id]
        children = [child_id(id, index) for index in range(self.state.nodes[id].items)]
        return [*self.state.plan.nodes[split_id(id)[0]].needs, *children]

    def _check_needs(self, lane):
        ahead = {need for need, _ in lane.after}
        for attempt in lane.attempts:
            if attempt.step not in ("recheck", "deliver") and not (
                attempt.node in self.state.nodes and self.state.nodes[attempt.node].stale
            ):
                unmet = {need for need in self.needs(attempt.node) if self.state.nodes[need].state != "verified"}
                assert unmet <= ahead, f"{attempt.node} starts before {unmet}"
            ahead.add(attempt.node)

    def _check(self):
        state, states = self.state, self.states()
        assert [entry.seq for entry in self.history] == list(range(1, state.seq + 1))
        assert self.lanes.keys() | self.in_transit.keys() == state.lanes.keys()
        in_lanes = [attempt.node for lane in state.lanes.values() for attempt in lane.attempts if not attempt.errand]
        assert len(in_lanes) == len(set(in_lanes))
        assert (
            sum(lane.slots for lane in state.lanes.values() if lane.attempts[0].node[0] != "@") <= state.plan.parallel
        )
        assert all(states[id] == "verified" for id in self.verified if id in states)

        # The naive way: everything idle below a failed node is invalidated, and nothing else is.
        idle = [id for id in states if states[id] not in ("verified", "executing", "failed")]
        idle = [id for id in idle if not (states[id] == "ready" and (id in in_lanes or state.nodes[id].held))]
        graph = nx.DiGraph((need, id) for id in idle for need in self.needs(id))
        below = {each for id in graph if states[id] == "failed" for each in nx.descendants(graph, id)}
        assert {id for id in states if states[id] == "invalidated"} == below

        kept, anew = self.machine._board.graph, Machine(state)._board.graph
        for part in ("needs", "broken_needs"):
            assert getattr(kept, part) == getattr(anew, part), "the graph is not what a reload would give"
        assert all(kept.rank[id] == rank for id, rank in anew.rank.items())

        folded = dict.fromkeys(states, "pending")
        for entry in self.history:
            if entry.kind in STATES and entry.node in folded:
                folded[entry.node] = entry.kind
            for id in entry.data.get("drop", ()):
                folded |= {each: "pending" for each in folded if split_id(each)[0] == id}
        assert folded == states, "the history and the state disagree"

        asked = any(node.asked and node.asked.state == "TODO" for node in state.nodes.values())
        if not state.lanes and not state.sleeps:
            assert state.ended or (state.status == "waiting" and (state.escalations or asked)), "the run is stuck"
        if state.ended:
            assert not state.trials
        if state.status == "verified":
            assert set(states.values()) == {"verified"}
            assert not state.escalations
