"""Sending a node out before its needs are verified, so that no trip through Temporal lies between them and it.

Its lane names the attempts that it waits for, and the worker starts it only once their receipts say `verified`.
Otherwise the lane comes back empty. This is done only where the node takes no slot that another could use.
"""

from replan.planner.engine import lanes
from replan.planner.recovery import bridges
from replan.planner.run.board import Board
from replan.planner.run.messages import DONE_WHEN, Lane, Report

_DEPTH = 2
"""How many nodes in a row may be out early."""


def dispatch(board: Board) -> None:
    state, graph = board.state, board.graph
    if state.rules < 3 or state.on_workers or len(graph) > state.plan.parallel or not lanes.is_calm(board):
        return
    if not state.pace or lanes.worth_a_trip(state) or any(state.nodes[id].step == "expand" for id in graph.needs):
        return  # Quick nodes do better in one lane, and the items of a `for_each` may need every slot.
    out = [each for lane in state.lanes.values() if lane.patient or len(lane.attempts) == 1 for each in lane.attempts]
    awaitable = {each.node: each.number for each in out if not each.errand and _is_plain(board, each.node)}
    for _ in range(_DEPTH):
        ahead = {after: None for id in awaitable for after in graph.after[id] if after not in board.in_lane}
        for id in ahead:
            needs, node = graph.needs[id], state.nodes[id]
            if not needs.keys() <= awaitable.keys() or _depth(board, id) > _DEPTH or board.free_slots <= 0:
                continue
            if node.state == "pending" and not node.held and not board.is_awaited(id) and _is_plain(board, id):
                board.send(Lane(0, [lanes.take(board, id)], after=[(need, awaitable[need]) for need in needs]))
                awaitable[id] = node.number


def _is_plain(board: Board, id: str) -> bool:
    """The run's own worker carries it out, and one verified attempt settles it."""
    if id == DONE_WHEN or id not in board.graph or lanes.goes_alone(board, id):
        return False
    spec, node = board.current(id), board.state.nodes[id]
    return node.step == "act" and not (spec.queue or spec.ask or node.stale or node.state == "invalidated")


def _depth(board: Board, id: str, most: int = _DEPTH + 1) -> int:
    needs = board.graph.needs[id]
    return 1 + max(_depth(board, need, most - 1) for need in needs) if needs and most else 0


def on_verified(board: Board, id: str, at: float) -> None:
    """Show what waited only for this node as under way, which spares its lane a report."""
    for lane in board.awaiting(id):
        attempt = lane.attempts[0]
        node = board.state.nodes.get(attempt.node)
        if node and node.state == "ready" and not (node.stale or attempt.spec.pre or lane.stop):
            lanes.begin(board, attempt, at)


def takes_up(board: Board, lane: Lane, report: Report) -> bool:
    """Deal with an early lane that has come back, unless its report can be taken as any other's."""
    attempt = lane.attempts[0]
    if report.outcomes or report.running:
        if not (unverified := board.graph.needs[attempt.node]):
            return False
        if board.in_lane.issuperset(unverified):  # It has overtaken their reports. Its receipt keeps.
            board.send(Lane(0, lane.attempts, after=lane.after))
            return True
    elif attempt.begun and not lane.stop:
        lanes.send(board, [attempt])
        return True
    board.in_lane.discard(attempt.node)
    if node := board.state.nodes.get(attempt.node):
        if node.stale:
            bridges.start_afresh(board, attempt.node)
        elif not node.held:
            board.release(attempt.node)
    return True
