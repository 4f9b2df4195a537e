"""Admitting a bridge and applying it. A bridge may touch only the part of the plan that broke."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Any

from replan.planner.errors import PlanError, Problem
from replan.planner.evidence import Fact
from replan.planner.people.approvals import taint
from replan.planner.people.escalations import withdraw
from replan.planner.plan.model import Bridge, Node, Plan
from replan.planner.plan.validate import plan_problems
from replan.planner.run.board import Board
from replan.planner.run.messages import DONE_WHEN, child_id, split_id
from replan.planner.run.state import Origin, origin_of
from replan.planner.sampling.draws import drop_search

CHURN_FLOOR = 10
"""Fewer touched nodes than this never make a run unstable, however small its plan."""


@dataclass(frozen=True)
class Change:
    """An admitted bridge."""

    plan: Plan
    nodes: dict[str, Node]
    """What it adds or really changes, as each node will be."""
    drop: list[str]
    until: list[str] = field(default_factory=list)
    work: list[str] = field(default_factory=list)
    """For a proposer's bridge: the nodes that end its trial, and the signatures of what it puts ahead."""

    def __len__(self) -> int:
        return len(self.nodes) + len(self.drop)


def admit(board: Board, failed: str, bridge: Bridge) -> Change:
    """What the bridge would do to the plan. Raises PlanError if it may not. Changes nothing."""
    old = board.state.plan.nodes
    patched = {id: old[id].patched(patch) if id in old else patch for id, patch in bridge.nodes.items()}
    changed = {id: node for id, node in patched.items() if id not in old or dict(node) != dict(old[id])}
    drop = dict.fromkeys(bridge.drop)
    nodes = old | changed
    for id in drop:
        nodes.pop(id, None)
    change = Change(board.state.plan.model_copy(update={"nodes": nodes}), changed, list(drop))
    broken = dict.fromkeys([failed, *board.graph.below(failed)])
    touched = [id for id in {split_id(failed)[0]: None} | broken | changed if id in nodes]
    if problems := [*_out_of_bounds(board, failed, change, broken), *plan_problems(change.plan, touched)]:
        raise PlanError(problems)
    return change


def _out_of_bounds(board: Board, failed: str, change: Change, broken: Container[str]) -> Iterator[Problem]:
    nodes, old = board.state.nodes, board.state.plan.nodes
    trials = board.state.trials.values()
    on_trial = {id for trial in trials for id in trial.added}
    locked = on_trial | {id for trial in trials for id in (*trial.before, *trial.until)}
    for id in [*change.nodes, *change.drop]:
        place = ("drop", change.drop.index(id)) if id in change.drop else ("nodes", id)
        if id in locked or (id in change.nodes and on_trial.intersection(change.nodes[id].needs)):
            yield Problem(place, f"'{id}' is part of another bridge, or needs one, that is still on trial")
        elif id not in old:
            if id in change.drop or id in nodes:
                yield Problem(place, f"the plan has no node '{id}'")
        elif id not in broken:
            yield Problem(place, f"'{id}' is {nodes[id].state}, and not downstream of '{failed}'")
        elif id in change.drop:
            if id in change.nodes:
                yield Problem(place, f"'{id}' is both changed and dropped")
            if any(child in board.in_lane or child in board.state.withheld for child in _children(board, id)):
                yield Problem(place, f"items of '{id}' are executing")
        elif nodes[id].step == "gather" and change.nodes[id].for_each != old[id].for_each:
            yield Problem((*place, "for_each"), f"the items of '{id}' are already listed")


def excess_churn(board: Board, change: Change) -> Fact | None:
    state = board.state
    touched = state.spent.touched + len(change)
    churn = touched / state.first_size
    if churn > state.plan.budget.churn and touched >= CHURN_FLOOR:
        return Fact("budget.churn", f"at most {state.plan.budget.churn:g}", round(churn, 3))
    return None


def apply(board: Board, failed: str, change: Change, origin: Origin) -> None:
    state = board.state
    renewed = [
        each
        for id in dict.fromkeys([split_id(failed)[0], *change.nodes])
        if id in state.nodes and id not in change.drop
        for each in (*_children(board, id), id)
        if state.nodes[each].state != "verified" and (origin != "proposer" or each in (id, failed))
    ]
    # What is under way, or may have had its effect, is left to finish under its old definition.
    doubtful = {e.node for e in state.escalations.values() if e.reason in ("in_doubt", "review", "irreversible")}
    renewed = [id for id in renewed if id == failed or not _is_still_asked(board, id, change)]
    for id in renewed:
        state.nodes[id].stale = id in board.in_lane
    doubtful |= state.withheld.keys()
    doubtful -= {id for id in renewed if board.current(id).ask or board.current(id).generate}  # Neither has an effect.
    fresh = [id for id in renewed if id not in board.in_lane and id not in doubtful]
    _forget(board, set(fresh))
    if state.first_size:
        state.spent.touched += len(change)
    state.first_size = state.first_size or len(change)  # A first plan is no churn.
    affected = rewire(board, failed, change, origin)
    for id in fresh:
        start_afresh(board, id)
    board.settle(affected)


def _is_still_asked(board: Board, id: str, change: Change) -> bool:
    """An open item keeps its tries, and its agent, unless the bridge changes what is asked."""
    asked, group = board.state.nodes[id].asked, split_id(id)[0]
    return bool(asked and asked.state in ("TODO", "REVIEW") and change.plan.nodes[group].ask == board.spec(id).ask)


def rewire(board: Board, failed: str, change: Change, origin: Origin, **data: Any) -> list[str]:
    """Make the change's plan the run's. Gives the nodes whose state may now be out of date."""
    state = board.state
    affected = set(board.graph.below(failed))
    gone = [each for id in change.drop for each in (id, *_children(board, id))]
    affected.update(after for id in gone for after in board.graph.below(id))
    _forget(board, set(gone))
    old, state.plan = state.plan.nodes, change.plan
    written = {id: node.written() for id, node in change.nodes.items()}
    board.note("bridge", failed, origin=origin, nodes=written, drop=change.drop, **data)
    for id in gone:
        board.close(id, "DONE")
        state.dropped[id] = state.nodes.pop(id).number
    for id in [id for id in change.nodes if id not in state.nodes]:
        board.add(id)
    changed = [each for id in change.nodes for each in (*_children(board, id), id)]
    replaced = [old[id] for id in (*change.nodes, *change.drop) if id in old]
    board.relink(changed, gone, replaced)
    board.tallies.replace(replaced, change.nodes.values())
    for id, spec in change.nodes.items():
        for each in (id, *_children(board, id)):
            state.nodes[each].origin = origin_of(spec.proposed, origin)
        if any(state.nodes[need].tainted for need in spec.needs):
            taint(board, id)
    return board.in_order(id for id in {*affected, *change.nodes, DONE_WHEN} if id in board.graph)


def _children(board: Board, id: str) -> list[str]:
    return [child_id(id, index) for index in range(board.state.nodes[id].items)]


def _forget(board: Board, ids: set[str]) -> None:
    """End whatever these nodes were waiting for."""
    state = board.state
    for id in ids:
        drop_search(board, id)
    for escalation in [e for e in state.escalations.values() if e.node in ids and not e.about_requires]:
        withdraw(board, escalation, "a bridge replaced the node")
    state.sleeps = {id: until for id, until in state.sleeps.items() if id not in ids}
    for queue in (
        state.requires.waiting,
        state.requires.covered,
        state.requires.stopped,
        state.asking,
        state.vetting,
        *state.parked.values(),
    ):
        queue[:] = [id for id in queue if id not in ids]


def start_afresh(board: Board, id: str) -> None:
    """Put a node back at the foot of the ladder, with its own action."""
    node = board.state.nodes[id]
    node.trouble, node.stale, node.bare = None, False, False
    if node.step != "gather":
        node.step = board.first_step(id)
    reopen(board, id)


def reopen(board: Board, id: str) -> None:
    """Let a node that was stopped start again, once its needs allow."""
    match board.state.nodes[id].state:
        case "failed":
            board.move(id, "pending")
        case "executing":
            board.move(id, "ready")
    board.release(id)
