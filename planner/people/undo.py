"""Reversing the verified nodes of a run that was ended with --undo, one at a time, descendants first."""

from replan.planner.evidence import Fact
from replan.planner.plan.model import Node
from replan.planner.plan.validate import ancestors
from replan.planner.run.board import Board
from replan.planner.run.messages import Attempt, Lane, Outcome, child_id, split_id


def dispatch(board: Board) -> bool:
    """Start the next undo. False if none is left."""
    state = board.state
    if state.to_undo is None:
        state.to_undo = _order(board) if state.undo else []
    if not state.to_undo:
        return False
    id = state.to_undo.pop()
    spec = board.spec(id)
    assert spec.undo
    setting = Node(goal="undo", **{key: value for key, value in spec.given().items() if key in ("env", "cwd")})
    attempt = Attempt(id, state.nodes[id].number, "undo", setting.doing(spec.undo), begun=True)
    board.send(Lane(0, [attempt], cleanup=True))
    return True


def on_undone(board: Board, attempt: Attempt, outcome: Outcome) -> None:
    state, undone = board.state, outcome.result == "verified"
    state.nodes[attempt.node].number += 1
    board.note("undo", attempt.node, outcome.ended, attempt=attempt.number, undone=undone, facts=outcome.facts)
    if undone or not state.to_undo:
        return
    # What this node stands on must stay while the node does.
    under = set(ancestors(state.plan.nodes, split_id(attempt.node)[0]))
    for id in reversed(state.to_undo):
        if split_id(id)[0] in under:
            board.note("undo", id, undone=False, facts=[Fact(attempt.node, "to be undone first", "it was not")])
    state.to_undo = [id for id in state.to_undo if split_id(id)[0] not in under]


def _order(board: Board) -> list[str]:
    """A run in flight depends on this very order."""
    import networkx as nx

    nodes, specs, order = board.state.nodes, board.state.plan.nodes, []
    graph: nx.DiGraph[str] = nx.DiGraph((need, id) for id, spec in specs.items() for need in spec.needs)
    graph.add_nodes_from(specs)
    for id in nx.topological_sort(graph):
        spec = board.spec(id)
        acted = [id] if spec.for_each is None else [child_id(id, index) for index in range(nodes[id].items)]
        passed = (each for each in acted if nodes[each].state == "verified" or each in board.state.withheld)
        order += [each for each in passed if spec.undo and not nodes[each].skipped]
    return order
