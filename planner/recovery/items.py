"""Bridges for a `for_each`. Its items usually fail for one cause, so one of them stands trial for all.

Failed items are parked until no other item is left to run. The first then leads: a bridge is asked for it, and if
that is kept, the rest start afresh. So no item builds on a bridge before its trial.
"""

from replan.planner.people.escalations import escalate
from replan.planner.recovery import bridges
from replan.planner.run.board import Board
from replan.planner.run.messages import split_id
from replan.planner.sampling import asking


def park(board: Board, id: str) -> bool:
    """False if this is no item, or no bridge could be asked for it, or it leads and is to ask now."""
    state, (group, item) = board.state, split_id(id)
    if item is None or not state.proposer or state.spent.replans >= state.plan.budget.replans or _leads(board, id):
        return False
    board.hold(id)
    state.parked.setdefault(group, []).append(id)
    return True


def dispatch(board: Board) -> None:
    state = board.state
    for group, parked in list(state.parked.items()):
        leader = state.leaders.get(group, "")
        if _leads(board, leader):
            if any(e.node == leader and e.reason == "exhausted" for e in state.escalations.values()):
                _hand_over(board, group)
        elif not parked:
            del state.parked[group]
        elif board.only_failures_left(group):
            state.leaders[group] = leader = parked[0]
            if asking.begin_bridge(board, leader):
                parked.pop(0)
            else:
                _hand_over(board, group)


def release(board: Board, id: str) -> None:
    """The bridge that was asked for this node is kept."""
    group = split_id(id)[0]
    board.state.leaders.pop(group, None)
    for each in board.state.parked.pop(group, []):
        board.state.nodes[each].tainted = True
        bridges.start_afresh(board, each)


def _leads(board: Board, id: str) -> bool:
    state = board.state
    if state.leaders.get(split_id(id)[0]) != id or (node := state.nodes.get(id)) is None or node.state == "verified":
        return False
    return id in state.trials or bool(node.trouble and "bridge" in node.trouble.tries)


def _hand_over(board: Board, group: str) -> None:
    for id in board.state.parked.pop(group):
        trouble = board.state.nodes[id].trouble
        escalate(board, id, "exhausted", [*trouble.facts, *trouble.feedback] if trouble else [])
