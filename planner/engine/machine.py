"""The one entry point of a run's logic: an event in, commands out. It reads no clock and does no I/O."""

from typing import Any

from replan.planner import limits
from replan.planner.engine import lanes, lookahead
from replan.planner.engine.answers import on_answer, stop
from replan.planner.evidence import Fact
from replan.planner.people import notices, undo
from replan.planner.recovery import bridges, ladder, trials
from replan.planner.run.board import Board
from replan.planner.run.messages import (
    DONE_WHEN,
    REQUIRES,
    Answer,
    Attempt,
    Command,
    Draw,
    Event,
    Lane,
    Notice,
    Outcome,
    Record,
    Report,
    Sleep,
    Submission,
    TakeBack,
    Vet,
    Woke,
)
from replan.planner.run.state import RunState, Status
from replan.planner.sampling import asking
from replan.planner.search import generating, loop, patching, submissions


class Machine:
    def __init__(self, state: RunState) -> None:
        self.state = state
        self._board = Board(state)

    def start(self, now: float) -> list[Command]:
        """Begin a new run, or give again the commands that a loaded one is still waiting on."""
        state, board = self.state, self._board
        board.now = now
        if state.status != "new":
            sleeps = state.sleeps | {key: until for key, (until, _) in state.reminders.items()}
            return [*state.lanes.values(), *(Sleep(key, until) for key, until in sleeps.items())]
        state.status, state.started, state.first_size = "running", now, len(state.plan.nodes)
        state.requires.status = "due" if state.plan.requires else "holds"
        board.note("status", status="running")
        for id in [*state.plan.nodes, *([DONE_WHEN] if state.plan.done_when else [])]:
            board.add(id)
        board.link(state.nodes)
        board.settle(state.nodes)
        if not state.plan.nodes:
            asking.begin_bridge(board, DONE_WHEN)
        return self._advance()

    def handle(self, event: Event, now: float) -> list[Command]:
        """Raises BadInput, and changes nothing, if the event is an answer or a submission that cannot apply."""
        self._board.now = now
        match event:
            case Report():
                self._on_report(event)
            case list():
                for report in event:
                    self._on_report(report)
            case Woke(node):
                if self.state.sleeps.pop(node, None) is not None:
                    self._board.release(node)
                notices.on_woke(self._board, node)
            case Answer():
                on_answer(self._board, event)
            case Submission():
                submissions.on_submission(self._board, event)
        return self._advance()

    def _on_report(self, report: Report) -> None:
        board = self._board
        if (lane := board.receive(report.lane)) is None:
            return
        if lane.cleanup or lane.attempts[0].errand:
            self._on_aside(lane, report)
            return
        if lane.after and lookahead.takes_up(board, lane, report):
            return
        lanes.keep_pace(self.state, report)
        done, left = lane.attempts[: len(report.outcomes)], lane.attempts[len(report.outcomes) :]
        running = left.pop(0) if report.running else None
        for attempt in left:
            board.in_lane.discard(attempt.node)
        for attempt, outcome in zip(done, report.outcomes, strict=True):
            self._on_outcome(attempt, outcome)
        for attempt in left:
            if attempt.node in self.state.nodes and not self.state.nodes[attempt.node].held:
                self.state.nodes[attempt.node].stale = False
                board.release(attempt.node)
        if running:
            if report.began:
                lanes.begin(board, running, report.began)
            lanes.send(board, [running])

    def _on_aside(self, lane: Lane, report: Report) -> None:
        """Take up an errand or an undo. Neither changes its node's state by itself."""
        board, attempt = self._board, lane.attempts[0]
        if report.running:
            board.send(Lane(0, lane.attempts, dismissed=lane.dismissed, cleanup=lane.cleanup))
            return
        outcome = report.outcomes[0] if report.outcomes else Outcome("cancelled", None, board.now)
        match attempt.errand:
            case Draw() as draw:
                loop.on_sample(board, draw, attempt.number, outcome)
            case Vet() as vet:
                loop.on_vetted(board, vet, attempt.number, outcome)
            case TakeBack() as errand:
                patching.on_taken_back(board, errand, outcome)
            case Notice() as notice:
                notices.on_sent(board, notice, outcome)
            case None:
                undo.on_undone(board, attempt, outcome)

    def _on_outcome(self, attempt: Attempt, outcome: Outcome) -> None:
        board, id = self._board, attempt.node
        if outcome.began:
            lanes.begin(board, attempt, outcome.began)
        board.in_lane.discard(id)
        if outcome.result == "expanded" and len(self.state.nodes) + outcome.items > limits.NODES:
            too_many = Fact("for_each", f"at most {limits.NODES:,} nodes in a run", f"{outcome.items:,} items")
            outcome = Outcome("unmet", None, outcome.ended, [too_many])
        told: dict[str, Any] = {"attempt": attempt.number}
        if attempt.spec.tool and attempt.step == "act" and outcome.began and not (outcome.skipped or outcome.reused):
            told["tool_seconds"] = outcome.seconds
        if id == REQUIRES or outcome.result not in ("verified", "expanded", "opened", "unjudged"):
            board.note("attempt", id, outcome.ended, **told, result=outcome.result, facts=outcome.facts)
        going_on = self.state.status != "stopping"
        if id == REQUIRES:
            if going_on:
                ladder.on_requires(board, outcome)
            return
        node = self.state.nodes[id]
        node.number += 1
        node.layer = attempt.number if attempt.step in ("act", "deliver") else node.layer
        if outcome.result == "verified":
            told |= {flag: True for flag in ("skipped", "reused") if getattr(outcome, flag)}
            if node.trouble and node.trouble.search and node.trouble.search.override:
                told["override"] = node.trouble.search.override
            ladder.on_verified(board, id, outcome, **told)
            lookahead.on_verified(board, id, outcome.ended)
            return
        if outcome.result == "expanded":
            board.expand(id, outcome.items)
        elif going_on and node.stale and (attempt.spec.ask or attempt.spec.generate):
            bridges.start_afresh(board, id)  # What it was asked for has changed meanwhile.
        elif going_on and outcome.result == "opened":
            (submissions if attempt.spec.ask else generating).begin(board, id, attempt.number)
        elif going_on and attempt.spec.ask and attempt.step != "act":
            submissions.on_checked(board, id, attempt.number, outcome)
        elif going_on:
            ladder.on_trouble(board, id, outcome)
        if id in self.state.nodes and not node.held:
            board.release(id)

    def _advance(self) -> list[Command]:
        state, board = self.state, self._board
        if state.status in ("running", "waiting"):
            trials.take_back_lost(board)
            while lanes.dispatch(board) or ladder.take_turns(board):
                trials.take_back_lost(board)
            lookahead.dispatch(board)
            notices.dispatch(board)
            if (standing := self._standing()) == "aborted":
                stop(board, Answer(None, "abort", "replan", "an item failed for good, and nothing else is left"))
            else:
                self._become(standing)
        if state.status == "stopping" and not state.lanes:
            for id in [id for id, node in state.nodes.items() if node.state == "executing"]:
                board.move(id, "failed", facts=[Fact(id, "a result", "the run was aborted")])
            if not trials.take_back_all(board) and not undo.dispatch(board):
                self._become("aborted")
        commands: list[Command] = [*board.commands, *([Record(board.entries)] if board.entries else [])]
        board.commands, board.entries = [], []
        return commands

    def _standing(self) -> Status:
        state, board = self.state, self._board
        if state.sleeps or not notices.only_repeats_are_out(board):
            # A run does not stop waiting for its agents each time that one of them submits.
            gating = all(
                each.spec.ask and each.step == "deliver" for lane in state.lanes.values() for each in lane.attempts
            )
            return "waiting" if state.status == "waiting" and gating and not state.sleeps else "running"
        if not board.graph:
            return "verified"
        if state.escalations or board.open:
            return "waiting"
        # Only a `final` ask fails with nobody left to ask.
        return "aborted" if any(node.asked and node.state == "failed" for node in state.nodes.values()) else "waiting"

    def _become(self, status: Status) -> None:
        if self.state.status != status:
            self.state.status = status
            self._board.note("status", status=status)
