"""Trying a bridge or a first plan in a throwaway view of the workspace, so that the result can choose among several.

Only what can have no effect outside that view is rehearsed: commands, with no network.
"""

from dataclasses import replace
from graphlib import TopologicalSorter

from replan.planner.errors import PlanError
from replan.planner.plan import checks
from replan.planner.plan.expressions import as_text
from replan.planner.plan.model import Node
from replan.planner.recovery import rules
from replan.planner.run.board import NOT_CARRIED, Board
from replan.planner.run.candidates import Candidate, Search
from replan.planner.run.guards import guard_for
from replan.planner.run.messages import CANDIDATE, DONE_WHEN, Attempt, Vet, split_id


def send(board: Board, id: str, search: Search, candidate: Candidate) -> bool:
    """False if none of it is safe to rehearse."""
    state, mended = board.state, split_id(id)[0]
    if state.plan.sandbox.network:
        return False
    try:
        change = rules.admit_bridge(board, id, rules.read_bridge(candidate.reply or {}))
    except PlanError:
        return False
    nodes = change.plan.nodes | {DONE_WHEN: Node(post=change.plan.done_when, needs=tuple(change.nodes))}
    unseen, needs = [mended] if mended in nodes else list(change.until), dict[str, list[str]]()
    while unseen:
        if (each := unseen.pop()) not in needs:
            needs[each] = [need for need in nodes[each].needs if need not in state.nodes or need in board.graph]
            unseen += needs[each]
    steps, before = [], state.plan.nodes.get(mended, Node())
    for each in TopologicalSorter(needs).static_order():
        spec = nodes[each]
        if not _is_safe(spec, state.plan.secrets) or (each != mended and each not in change.nodes):
            break
        guard = guard_for(board, spec, before, layer=state.errands_made + 1)
        guard = replace(guard, action=True, rehearsal=not spec.proposed)
        steps.append(
            Attempt(id if each == mended else each, 0, "act", spec.without(NOT_CARRIED | {"for_each"}), guard=guard)
        )
    if not any(step.spec.proposed for step in steps):
        return False
    errand = Vet(id, search.id, candidate.index, steps=steps)
    board.send_errand(CANDIDATE, errand, f"rehearse {search.kind} {candidate.index} for {id}", board.spec(id))
    return True


def _is_safe(spec: Node, secrets: tuple[str, ...]) -> bool:
    """And telling: an author's node that wants a secret or the network would fail whatever was put ahead of it."""
    reaches_out = any(isinstance(check, checks.HttpCheck) for check in (*spec.pre, *spec.post))
    plain = (
        spec.kinds in (["run"], []) and not spec.when and not any(name in as_text(spec.written()) for name in secrets)
    )
    return plain and not reaches_out and not spec.approve and spec.effect != "irreversible"
