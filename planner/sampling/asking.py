"""When the ladder may ask a proposer for a repair, a bridge or a first plan."""

from replan.planner.run.board import Board
from replan.planner.run.messages import DONE_WHEN, RequestKind
from replan.planner.run.state import Trouble
from replan.planner.sampling.draws import ask_for, begin
from replan.planner.scrutiny.pinning import is_pinned


def begin_repair(board: Board, id: str) -> bool:
    """Start a try at another action for this node. False if none is allowed."""
    state, node = board.state, board.state.nodes[id]
    trouble = node.trouble
    if not state.proposer or not trouble or trouble.unmet or node.step != "act" or id == DONE_WHEN:
        return False
    if "repair" in trouble.given_up or trouble.tries.get("repair", 0) >= state.plan.budget.repairs:
        return False
    if is_pinned(board.spec(id)):
        return False
    ask_for(board, id, begin(board, id, "repair"), [[]])
    return True


def begin_bridge(board: Board, id: str) -> bool:
    """Start a try at a bridge or, if the plan has no nodes, at a first plan, whose first try is free."""
    state, node = board.state, board.state.nodes[id]
    trouble = node.trouble = node.trouble or Trouble()
    kind: RequestKind = "bridge" if state.plan.nodes else "plan"
    if not state.proposer or kind in trouble.given_up or node.step in ("expand", "gather"):
        return False
    charged = kind == "bridge" or kind in trouble.tries
    if charged and state.spent.replans >= state.plan.budget.replans:
        return False
    state.spent.replans += charged
    ask_for(board, id, begin(board, id, kind, charged=charged), [[]])
    return True
