"""A bridge on trial has its files in the workspace only during its turn, when nothing outside it starts.

    out -> (entering) -> in -> (leaving) -> out

It takes a turn whenever it has work to do. While it waits, for a person, an agent or another node, its files are taken
out again and the rest of the run goes on. An author's action that is under way when a turn begins runs on. Its
verdict is withheld until the turn ends, and stands only if the files stay.
"""

from typing import Any

from replan.planner.run.board import Board
from replan.planner.run.messages import Lane, Outcome, TakeBack, Vet
from replan.planner.run.state import Trial, Withheld
from replan.planner.sampling import draws


def first(board: Board) -> str | None:
    """The node that is to start next."""
    if (claim := _claim(board)) is None:
        return board.first()
    return next((id for id in _members(*claim) if id in board.startable and claim[1].files == "in"), None)


def may_be_judged(board: Board, id: str) -> bool:
    """Whether checks may look at the workspace on this node's behalf."""
    claim = _claim(board)
    return claim is None or (claim[1].files == "in" and id in _members(*claim))


def advance(board: Board) -> bool:
    """Begin or end a turn, if either is due."""
    if (claim := _claim(board)) is None:
        return False
    failed, trial = claim
    if trial.files == "out" and all(map(_can_stand_by, board.state.lanes.values())):
        under_way = (lane.attempts[0] for lane in board.state.lanes.values() if not lane.attempts[0].errand)
        trial.bystanders = {each.node: each.number for each in under_way if each.step in ("act", "recheck")}
        trial.files = "entering" if trial.commits else "in"
        if trial.commits:
            board.send_errand(
                "@take_back", TakeBack(failed, trial.commits[:], to="in"), f"resume the trial of {failed}"
            )
        return True
    if trial.files == "in" and not _has_work(board, failed, trial):
        trial.files = "leaving"
        if trial.commits:
            errand = TakeBack(failed, trial.commits[::-1], to="aside")
            board.send_errand("@take_back", errand, f"set aside the bridge for {failed}")
        else:
            end(board, failed, trial)
        return True
    return False


def end(board: Board, failed: str, trial: Trial) -> None:
    """The bridge's files have left the workspace, so whatever ran beside them may have been misled."""
    if trial.commits:
        board.state.misled |= {id: (number, failed) for id, number in trial.bystanders.items()}
    trial.files, trial.bystanders = "out", {}


def withhold(board: Board, id: str, outcome: Outcome | None, told: dict[str, Any]) -> bool:
    """Keep a verdict for later, if it may rest on files that could yet go, or if its own bridge's files are away."""
    if not _must_wait(board, id, outcome):
        return False
    board.state.withheld[id] = Withheld(outcome, told)
    board.hold(id)
    return True


def next_released(board: Board) -> tuple[str, Withheld] | None:
    withheld = board.state.withheld
    id = next((id for id, each in withheld.items() if not _must_wait(board, id, each.outcome)), None)
    return None if id is None else (id, withheld.pop(id))


def _must_wait(board: Board, id: str, outcome: Outcome | None) -> bool:
    if board.state.rules < 3 or not board.state.trials:
        return False
    if (own := board.trial_of(id)) and own[1].status == "open" and own[1].commits and own[1].files != "in":
        return True
    return bool(outcome and not outcome.skipped and any(id in each.bystanders for each in board.state.trials.values()))


def _claim(board: Board) -> tuple[str, Trial] | None:
    """The trial whose turn it is or, if none has one, the first that wants one."""
    if board.state.rules < 3 or not (trials := board.state.trials):
        return None
    taken = (each for each in trials.items() if each[1].files != "out")
    return next(taken, None) or next((each for each in trials.items() if _wants_a_turn(board, *each)), None)


def _wants_a_turn(board: Board, failed: str, trial: Trial) -> bool:
    """A bridge that only replaces an action needs none: that action's changes go in as it wins the trial."""
    return trial.status == "open" and bool(trial.added or trial.commits) and _has_work(board, failed, trial)


def _has_work(board: Board, failed: str, trial: Trial) -> bool:
    state, members = board.state, _members(failed, trial)
    escalated = {each.node for each in state.escalations.values()}
    doubted = any(each.reason == "in_doubt" and each.node in members for each in state.escalations.values())
    if trial.status != "open":
        return not doubted or not board.in_lane.isdisjoint(members)
    searches = (draws.search_at(board, id) for id in members if id not in escalated)
    return any(search and search.kind == "generate" for search in searches) or any(
        id in board.startable or id in board.in_lane or id in state.sleeps or id in state.withheld for id in members
    )


def _members(failed: str, trial: Trial) -> list[str]:
    return [*trial.added, failed]


def _can_stand_by(lane: Lane) -> bool:
    """A turn waits for a lane that would start more nodes, and for the checks of a proposer's or agent's work."""
    attempt, *others = lane.attempts
    if attempt.errand:
        return not isinstance(attempt.errand, Vet) or bool(attempt.errand.steps)
    return not (others or attempt.guard or attempt.spec.generate or attempt.spec.ask)
