"""Telling the plan's `notify` targets of each escalation. A notice that fails never fails the run."""

from dataclasses import replace

from replan.planner.run.board import Board
from replan.planner.run.messages import Notice, Outcome, Sleep

MOST_FAILURES = 8
FIRST_PAUSE = 30.0
_FLOOD = 5
"""More notices than this for one target are sent as one."""


def dispatch(board: Board) -> None:
    """Give each target that is free its next notice."""
    state = board.state
    if not state.notices:
        return
    state.notices = [notice for notice in state.notices if notice.escalation in state.escalations]
    busy = {errand.target for errand in board.errands() if isinstance(errand, Notice)}
    for target in sorted({notice.target for notice in state.notices} - busy):
        first, *rest = [notice for notice in state.notices if notice.target == target]
        state.notices = [notice for notice in state.notices if notice.target != target]
        if len(rest) < _FLOOD:
            state.notices += rest
        else:
            first = replace(first, others=len(rest))
        board.send_errand("@notify", first, f"tell of {first.escalation}")


def only_repeats_are_out(board: Board) -> bool:
    """A run that merely says again that it is waiting is still waiting."""
    return len(board.state.lanes) == sum(isinstance(each, Notice) and each.again for each in board.errands())


def on_sent(board: Board, notice: Notice, outcome: Outcome) -> None:
    state, delivered = board.state, outcome.result == "verified"
    escalation = state.escalations.get(notice.escalation)
    node = escalation.node if escalation else None
    board.note("notified", node, id=notice.escalation, target=notice.target, delivered=delivered, facts=outcome.facts)
    failures = 0 if delivered else notice.failures + 1
    pause = FIRST_PAUSE * 2 ** (failures - 1) if 0 < failures < MOST_FAILURES else None
    if escalation and (pause := min(filter(None, (pause, state.plan.remind)), default=None)):
        key = f"@{notice.escalation}/{notice.target}"
        state.reminders[key] = board.now + pause, replace(notice, failures=failures, again=True)
        board.commands.append(Sleep(key, board.now + pause))


def on_woke(board: Board, key: str) -> None:
    if due := board.state.reminders.pop(key, None):
        board.state.notices.append(due[1])
