"""Which nodes wait for a person before they start, and what that person is shown."""

from replan.planner.evidence import Fact
from replan.planner.plan.actions import describe
from replan.planner.run.board import Board
from replan.planner.run.messages import split_id

_MOST_CHANGES = 10


def needed(board: Board, id: str) -> list[Fact]:
    """Why the node may not start yet. Empty if it may."""
    node, (group, item) = board.state.nodes[id], split_id(id)
    if node.approved or node.step in ("gather", "recheck", "deliver"):
        return []
    if board.spec(id).approve and item is None:
        return [Fact("why", None, "the plan asks for approval here"), *proposal(board, id)]
    spec, trial = board.current(id), board.state.trials.get(id)
    unboxable = spec.call or spec.tool or spec.http
    if trial and trial.code and unboxable and spec.effect != "irreversible" and board.state.rules > 2:
        why = "a bridge changed code that this may run, and it cannot be rehearsed in the sandbox"
        return [Fact("why", None, why), *proposal(board, id)]
    if spec.effect != "irreversible":
        return []
    # The approval of a `for_each` covers its items, though not an action that was proposed for one of them.
    own = board.by_proposer(id) and not (item is not None and board.state.nodes[group].approved and not node.trouble)
    if own or node.tainted or board.trial_of(id):
        return [Fact("why", None, "it is irreversible, and is or builds on a proposer's work"), *proposal(board, id)]
    return []


def proposal(board: Board, id: str) -> list[Fact]:
    """What is about to run, and what proposers have changed so far."""
    spec, changes = board.current(id), list(board.state.changes.items())
    facts = [Fact("action", None, spec.action().written())] if spec.kinds else []
    facts += [
        Fact("check", None, check.written()) for check in (*spec.pre, *spec.post) if spec.proposed or not spec.kinds
    ]
    facts += [Fact("changes", None, f"{node}, {text}") for node, text in changes[-_MOST_CHANGES:]]
    if earlier := [node for node, _ in changes[:-_MOST_CHANGES]]:
        facts.append(
            Fact("changes", None, f"and {len(earlier):,} earlier, such as {earlier[-1]}; see `replan history`")
        )
    return facts


def record_change(board: Board, id: str, diff: str | None, *, taints: bool) -> None:
    action = describe(board.current(id).written())
    board.state.changes[id] = f"{action}\n{diff}" if diff else action
    if taints:
        taint(board, id)


def taint(board: Board, id: str) -> None:
    """Mark a node, and all that builds on it, as standing on a proposer's work."""
    for each in (id, *board.graph.below(id)):
        board.state.nodes[each].tainted = True
