"""Handing a problem to a person, and which answers each kind of problem takes."""

from replan.planner.evidence import Fact
from replan.planner.run.board import Board
from replan.planner.run.messages import Choice, Notice
from replan.planner.run.state import Escalation, Reason

_MEND: tuple[Choice, ...] = ("retry", "run", "bridge", "accept")
_CHOICES: dict[Reason, tuple[Choice, ...]] = {
    "exhausted": (*_MEND, "budget"),
    "irreversible": _MEND,
    "in_doubt": _MEND,
    "review": (*_MEND, "reject"),
    "unstable": ("approve", "reject", *_MEND, "budget"),
    "requires": ("retry", "accept"),
    "approval": ("approve", "reject"),
    "budget": ("budget", *_MEND),
}


def choices(board: Board, escalation: Escalation) -> tuple[Choice, ...]:
    allowed = _CHOICES["requires" if escalation.about_requires else escalation.reason]
    id, unfit = escalation.node or "", set[Choice]()
    if (node := board.state.nodes.get(id)) is None:
        unfit = set(_MEND) if escalation.reason == "budget" else unfit
    elif not escalation.about_requires:
        if node.step in ("expand", "gather"):  # Neither step has an action to replace.
            unfit.add("run")
        if board.trial_of(id):
            unfit |= {"run", "bridge"}
        if node.asked and node.asked.gave_up and board.current(id).ask:
            unfit.add("accept")  # It has no answer, and an earlier one that failed must not stand in.
        if escalation.reason == "review" and node.asked and node.asked.state == "REVIEW":
            ask = board.current(id).ask
            unfit |= {"run", "bridge"} if ask and ask.final else set()
            unfit |= set(_MEND) if node.asked.gave_up else set()
            unfit |= {"accept"} if node.delivery else set()  # No worker has taken its answer in.
        elif escalation.reason == "review" and node.trouble and (search := node.trouble.search):
            unfit |= {"accept"} if search.winner is None else set()
        elif escalation.reason == "review" and board.by_proposer(id):  # Only its checks can let its changes in.
            unfit.add("accept")
        elif escalation.reason == "review" and not board.trial_of(id):
            unfit.add("reject")
    return (*(choice for choice in allowed if choice not in unfit), "abort")


def escalate(
    board: Board, node: str | None, reason: Reason, facts: list[Fact], *, about_requires: bool = False
) -> Escalation:
    state = board.state
    state.escalations_made += 1
    escalation = Escalation(f"e{state.escalations_made}", node, reason, facts, about_requires)
    state.escalations[escalation.id] = escalation
    if node in state.nodes:
        board.hold(node)
    board.note(
        "escalated",
        node,
        id=escalation.id,
        reason=reason,
        facts=facts,
        answers=choices(board, escalation),
        about_requires=about_requires,
    )
    state.notices += [Notice(escalation.id, target) for target in range(len(state.plan.notify))]
    return escalation


def withdraw(board: Board, escalation: Escalation, why: str) -> None:
    """Close an escalation that no longer needs an answer."""
    del board.state.escalations[escalation.id]
    board.note("withdrawn", escalation.node, id=escalation.id, why=why)


def fail(board: Board, id: str) -> None:
    node = board.state.nodes[id]
    if node.state != "failed":
        board.move(id, "failed", facts=node.trouble.facts if node.trouble else [])
