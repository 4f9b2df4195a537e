"""A proposer's bridge is on trial until the node that it was to mend is verified.

If that node or one of the bridge's own fails first, the bridge's file changes are taken back and it leaves the plan.
"""

from replan.planner.evidence import Fact
from replan.planner.people import approvals
from replan.planner.people.escalations import fail, withdraw
from replan.planner.plan.actions import describe
from replan.planner.recovery import bridges, items, turns
from replan.planner.run.board import Board
from replan.planner.run.messages import Outcome, TakeBack
from replan.planner.run.state import Trial, Trouble
from replan.planner.sampling.requests import as_feedback


def begin(board: Board, failed: str, change: bridges.Change) -> None:
    """Call it before the change is applied."""
    state, old = board.state, board.state.plan.nodes
    if not change.until:  # A first plan, or a bridge that only drops: there is nothing to take back.
        approvals.taint(board, failed)
        return
    added = [id for id in change.nodes if id not in old]
    before = {id: old[id] for id in (*change.nodes, *change.drop) if id in old}
    state.trials[failed] = Trial(change.until, added, before, change.work, state.nodes[failed].trouble or Trouble())
    state.nodes[failed].approved = False


def on_verified(board: Board, id: str, outcome: Outcome | None) -> None:
    """`outcome` is None when a person accepted the node."""
    state, found = board.state, board.trial_of(id)
    if outcome and board.by_proposer(id) and state.nodes[id].step != "gather":
        approvals.record_change(board, id, outcome.changes, taints=not found)
    if not found:
        return
    failed, trial = found
    if outcome and outcome.changes:
        trial.commits.append((id, state.nodes[id].layer))
        trial.code |= outcome.changed_code
    if trial.status == "open" and all(state.nodes[each].state == "verified" for each in trial.until):
        del state.trials[failed]
        board.note("kept", failed)
        items.release(board, failed)
        approvals.taint(board, id)
        for each in trial.until:
            state.nodes[each].tainted = True


def lose(board: Board, id: str, facts: list[Fact], *, irreversible: bool = False) -> bool:
    """Take up a node's failure if it decides a trial. False if it does not."""
    if (found := board.trial_of(id)) is None:
        return False
    state, (failed, trial) = board.state, found
    fail(board, id)
    board.hold(id)
    trial.irreversible |= irreversible
    if trial.status != "open":
        return True
    if board.by_proposer(id):
        trial.trouble.feedback = as_feedback(board.current(id), facts)
    else:
        state.tried.append(trial.work)
        work = "; ".join(describe(state.plan.nodes[each].written()) for each in trial.added)
        again = [] if facts == trial.trouble.facts else facts
        trial.trouble.feedback = [Fact("put ahead, and the step failed again", None, work), *again]
    _close(board, failed, trial)
    return True


def _close(board: Board, failed: str, trial: Trial) -> None:
    """Let nothing more of the bridge start."""
    state, members = board.state, [each for each in (failed, *trial.added) if each in board.state.nodes]
    trial.status, trial.trouble.refusals = "lost", []
    for each in members:
        state.sleeps.pop(each, None)
        state.withheld.pop(each, None)
        if each in board.graph:
            board.hold(each)


def take_back_lost(board: Board) -> None:
    """Send for the take-back of each lost bridge that has nothing running, and nothing in doubt."""
    state = board.state
    for failed, trial in state.trials.items():
        members = {failed, *trial.added}
        doubts = [e for e in state.escalations.values() if e.node in members and not e.about_requires]
        if trial.status != "lost" or members & board.in_lane or any(e.reason == "in_doubt" for e in doubts):
            continue
        if trial.files in ("entering", "leaving"):
            continue
        for escalation in doubts:
            withdraw(board, escalation, "the bridge was taken back")
        _close(board, failed, trial)
        trial.status = "taking_back"
        board.send_errand("@take_back", TakeBack(failed, trial.commits[::-1]), f"take back the bridge for {failed}")


def take_back_all(board: Board) -> bool:
    """When a run is aborted, no bridge has proved itself. False once none is left."""
    board.in_lane.clear()
    for trial in board.state.trials.values():
        trial.status, trial.files = "lost", "out"
    take_back_lost(board)
    return bool(board.state.trials)


def on_moved(board: Board, errand: TakeBack, facts: list[Fact]) -> None:
    """The files were set aside, or put back. The `facts` of the latter say why they could not be."""
    trial = board.state.trials[errand.node]
    if errand.to == "aside":
        turns.end(board, errand.node, trial)
        return
    trial.files, trial.clash = "in", facts
    if facts:
        _close(board, errand.node, trial)


def remove(board: Board, failed: str, left: list[Fact]) -> Trial:
    """Put the plan back as it was before the bridge. `left` names the files that others have changed since."""
    state, trial = board.state, board.state.trials.pop(failed)
    turns.end(board, failed, trial)
    nodes = state.plan.nodes | trial.before
    for id in trial.added:
        del nodes[id]
    restored = {
        id: node
        if all(need in nodes for need in node.needs)
        else node.model_copy(update={"needs": (*filter(nodes.__contains__, node.needs),)})
        for id, node in trial.before.items()
    }
    change = bridges.Change(state.plan.model_copy(update={"nodes": nodes | restored}), restored, trial.added)
    affected = bridges.rewire(board, failed, change, "proposer", taken_back=True, facts=left)
    for id in (failed, *trial.added):
        state.changes.pop(id, None)
    trial.trouble.feedback += left
    node = state.nodes[failed]
    node.trouble, node.step, node.bare = trial.trouble, "act", False
    board.hold(failed)
    fail(board, failed)
    board.settle(affected)
    return trial
