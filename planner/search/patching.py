"""Repairs, bridges and first plans as the subject of a search: one sample at a time, each told of the last."""

from typing import Any

from replan.planner.errors import PlanError, Problem
from replan.planner.evidence import Fact
from replan.planner.people.escalations import escalate
from replan.planner.plan.actions import Action
from replan.planner.plan.selection import Generate
from replan.planner.recovery import ladder, rehearsals, rules, trials
from replan.planner.recovery.quarantine import signature
from replan.planner.run.board import Board
from replan.planner.run.candidates import Candidate, Search
from replan.planner.run.messages import Outcome, Sample, TakeBack, Vet
from replan.planner.run.state import Trouble
from replan.planner.sampling import draws
from replan.planner.sampling.requests import as_feedback
from replan.planner.search.sameness import shape
from replan.planner.search.subject import Subject


def _trouble(board: Board, id: str) -> Trouble:
    trouble = board.state.nodes[id].trouble
    assert trouble
    return trouble


class Patches(Subject):
    def settings(self, board: Board, id: str, search: Search) -> Generate:
        samples = 0 if search.kind in _trouble(board, id).given_up else board.state.plan.budget.samples
        return Generate.model_construct(strategy="feedback", rounds=samples, window=samples + 1)

    def admit(self, board: Board, id: str, search: Search, candidate: Candidate, sample: Sample) -> None:
        trouble = _trouble(board, id)
        if search.sample == 1:
            board.state.spent.repairs += search.kind == "repair"
            board.note("try", id, request=search.kind, charged=search.charged)
        reply: dict[str, Any] = {key: value for key, value in (sample.reply or {}).items() if value is not None}
        if candidate.gave_up:
            trouble.given_up.append(search.kind)
            trouble.refusals = candidate.facts
            return
        try:
            if sample.reply is None:
                raise PlanError([Problem(("reply",), sample.flaw or "")])
            if search.kind == "repair":
                candidate.key = signature(rules.admit_repair(board, id, reply))
            else:
                rules.admit_bridge(board, id, bridge := rules.read_bridge(reply))
                candidate.key = shape(bridge, board.state.plan.nodes)
        except PlanError as refusal:
            ladder.refuse(board, id, refusal, "proposer")
        else:
            candidate.reply, trouble.refusals = reply, []

    def send_vet(self, board: Board, id: str, search: Search, candidate: Candidate) -> bool:
        """A repair needs no rehearsal: it runs in the sandbox, and only its checks can let its changes out."""
        has_rivals = board.state.rules > 1 and board.state.plan.budget.samples > 1
        return has_rivals and search.kind != "repair" and rehearsals.send(board, id, search, candidate)

    def on_vetted(self, board: Board, id: str, vet: Vet, candidate: Candidate) -> None:
        """An author's node may have failed only for being in the sandbox. A proposer's would fail there again."""
        if candidate.holds or not vet.steps:
            return
        step = vet.steps[min(int(candidate.progress * len(vet.steps) + 0.25), len(vet.steps) - 1)]
        trouble = _trouble(board, id)
        if not step.spec.proposed:
            trouble.feedback = [Fact("rehearsed, and it still failed", None, candidate.reply), *candidate.facts]
            return
        trouble.feedback = as_feedback(step.spec, candidate.facts)
        if board.state.plan.nodes:  # A first plan with a flaw may still be the best, and the ladder can mend it.
            candidate.reply = None

    def conclude(self, board: Board, id: str, search: Search, why: str) -> None:
        trouble = _trouble(board, id)
        for candidate in search.ranked():
            if candidate.reply:
                trouble.search = None
                board.note("chosen", id, search=search.id, candidate=candidate.index, why=why)
                others = (each.reply for each in search.ranked() if each is not candidate and search.kind == "bridge")
                trouble.spares = list(filter(None, others))
                if _take(board, id, search, candidate.reply):
                    return
                candidate.reply, trouble.search = None, search
        if why in ("tokens", "usd", "deadline"):
            escalate(board, id, "budget", [draws.ceiling_fact(board, why), *trouble.facts])
            return
        if search.sample:
            board.note("chosen", id, search=search.id, candidate=None, why=why)
        if why == "outage":
            draws.drop_search(board, id)
            ladder.hand_over(board, id, [Fact("the proposer", "a reply", search.flaw), *trouble.facts])
            return
        trouble.search = None
        (ladder.repair if search.kind == "repair" else ladder.resynthesise)(board, id)


def _take(board: Board, id: str, search: Search, reply: dict[str, Any]) -> bool:
    """A bridge is admitted anew, since the run has gone on during its rehearsal."""
    if search.kind != "repair":
        return ladder.offer_bridge(board, id, rules.read_bridge(reply), "proposer")
    ladder.replace_action(board, id, Action.model_validate(reply["action"]), "proposer")
    return True


def on_taken_back(board: Board, errand: TakeBack, outcome: Outcome) -> None:
    if outcome.result == "cancelled":
        return  # The abort that cut it short sends for it again.
    if errand.to != "gone":
        trials.on_moved(board, errand, outcome.facts)
        return
    trial = trials.remove(board, failed := errand.node, outcome.facts)
    if board.state.status == "stopping":
        return
    if trial.irreversible:
        escalate(board, failed, "irreversible", [*trial.trouble.facts, *trial.trouble.feedback])
    elif trial.clash:
        ladder.hand_over(board, failed, [*trial.clash, *trial.trouble.facts])
    else:
        ladder.ask_requires(board, failed)
