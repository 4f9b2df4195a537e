"""Which attempts start next, and which of them share a lane.

A trip through Temporal costs far more than a quick node, so one lane may carry several. That is safe
because every attempt has its own receipt. Nodes share a lane only where none could have started sooner.
"""

from math import ceil

from replan.planner.people import approvals
from replan.planner.people.escalations import escalate
from replan.planner.plan.expressions import expression
from replan.planner.plan.model import Node
from replan.planner.recovery import items, turns
from replan.planner.run.board import NOT_CARRIED, Board
from replan.planner.run.guards import guard, is_guarded
from replan.planner.run.messages import REQUIRES, Attempt, Lane, Report, split_id
from replan.planner.run.state import RunState
from replan.planner.sampling import draws
from replan.planner.search import loop

SLOW_SECONDS = 0.1
"""An attempt that takes longer than this ends its lane, so that nothing waits behind it."""
LANE_SECONDS = 0.5
"""No lane keeps its news for longer than this."""
LONGEST_LANE = 1000
TRIP_SECONDS = 0.025
_INSTANT_SECONDS = 0.0005
_PER_SLOT = 125
_STREAK = 200
"""A slow node that is taken for a quick one delays others by `SLOW_SECONDS`, which a streak has saved many times."""
_BACKLOG = 4
"""With this many startable nodes for each slot, a late report cannot leave a slot idle."""
_NOT_CARRIED_ON = NOT_CARRIED | {"for_each"}


def dispatch(board: Board) -> bool:
    """Fill the free slots. True if a search ended meanwhile, so that there may be more to do first."""
    state = board.state
    if state.requires.status == "due":
        state.requires.status = "checking"
        state.requires.covered += state.requires.waiting
        state.requires.waiting = []
        gate = Node(post=state.plan.requires)
        board.send(Lane(0, [Attempt(REQUIRES, state.requires.number, "act", gate, begun=True)]))
    if state.requires.status not in ("holds", "waived"):
        return False
    items.dispatch(board)
    if loop.dispatch(board):
        return True
    while (id := turns.first(board)) and not _past_deadline(board):
        if facts := approvals.needed(board, id):
            escalate(board, id, "approval", facts)
        elif board.free_slots > 0:
            slots = _slots_for(board, id)
            attempts = _fill_wide(board, slots) if slots else _fill(board, id, board.free_slots)
            if (first := attempts[0]).step != "expand" and not first.spec.pre and not first.guard:
                begin(board, first, board.now)
            send(board, attempts, slots or 1)
        else:
            break
    return False


def send(board: Board, attempts: list[Attempt], slots: int = 1) -> None:
    if len(attempts) == 1 and (follower := _may_ride(board, attempts[0])):
        board.send(Lane(0, [*attempts, take(board, follower)], patient=True))
    else:
        board.send(Lane(0, attempts, slots=min(slots, len(attempts)), hopeful=slots > 1 and not board.state.pace))


def begin(board: Board, attempt: Attempt, at: float) -> None:
    """Show an attempt as under way."""
    if not attempt.begun:
        attempt.begun = True
        node = board.state.nodes[attempt.node]
        origin = node.trouble.origin if node.trouble and node.trouble.action else node.origin
        board.move(attempt.node, "executing", at, attempt=attempt.number, step=attempt.step, origin=origin)


def keep_pace(state: RunState, report: Report) -> None:
    seconds = [outcome.ended - outcome.began - outcome.queued for outcome in report.outcomes if outcome.began]
    mean = sum(seconds) / len(seconds) if seconds else SLOW_SECONDS
    state.pace = 1 if mean >= SLOW_SECONDS else int(LANE_SECONDS / max(mean, 1e-6))
    state.streak = 0 if report.running or mean >= TRIP_SECONDS else state.streak + len(seconds)


def _longest(state: RunState) -> int:
    return LONGEST_LANE if state.rules > 2 else min(LONGEST_LANE, 500)


def worth_a_trip(state: RunState) -> int:
    """After a long streak of quick nodes, so many are done sooner in one lane than a second lane could start."""
    count = min(LONGEST_LANE // 10, int(state.pace * TRIP_SECONDS / LANE_SECONDS))
    return count if state.streak >= _STREAK and state.rules > 1 else 0


def _slots_for(board: Board, id: str) -> int:
    """Calls that are quicker than their receipts gain nothing from threads, so one lane takes several slots. Else 0.

    A run's first calls are taken for such. If they are not, their lanes say so within a trip's time.
    """
    state = board.state
    instant = (state.pace * _INSTANT_SECONDS >= LANE_SECONDS or not state.pace) and state.rules > 2
    instant &= not state.on_workers  # They commit each receipt by itself.
    if not instant or len(board.startable) <= _BACKLOG * state.plan.parallel or not _is_a_plain_call(board, id):
        return 0
    return min(board.free_slots, ceil(state.plan.parallel / 2))


def _is_a_plain_call(board: Board, id: str) -> bool:
    """Nothing comes between its turn and its receipt."""
    node, spec = board.state.nodes[id], board.spec(id)
    ordinary = node.step == "act" and not node.trouble and not (spec.when or spec.pre or spec.queue)
    return ordinary and spec.call is not None and not goes_alone(board, id)


def _fill_wide(board: Board, slots: int) -> list[Attempt]:
    attempts: list[Attempt] = []
    # Lanes that are out already may be back sooner, so they are left their part.
    share = ceil(len(board.startable) / (len(board.state.lanes) + 1)) if board.state.pace else LONGEST_LANE
    longest = min(_longest(board.state), slots * _PER_SLOT, max(share, _PER_SLOT))
    while len(attempts) < longest and (id := board.first()) and _is_a_plain_call(board, id):
        attempts.append(take(board, id))
    return attempts


def _fill(board: Board, id: str, free: int) -> list[Attempt]:
    least = worth_a_trip(board.state)
    siblings = max(least, ceil(len(board.startable) / free)) - 1 if board.state.pace else 0
    attempts = [take(board, id)]
    guess = LONGEST_LANE if is_calm(board) else 1  # Before the first report, nothing is lost by fusing a chain.
    longest = 1 if goes_alone(board, id) else min(_longest(board.state), board.state.pace or guess)
    while len(attempts) < longest and attempts[-1].step != "expand":
        last = attempts[-1].node
        waiting = board.first() if least or len(board.startable) >= free else None
        follower = _follower(board, last)
        if follower and (not waiting or board.graph.rank[follower] >= board.graph.rank[waiting]):
            id = follower
        elif waiting and siblings and (len(attempts) < least or _may_join(board, waiting, last)):
            id, siblings = waiting, siblings - 1
        else:
            break
        if not _may_share(board, id, last):
            break
        attempts.append(take(board, id))
    return attempts


def is_calm(board: Board) -> bool:
    """Whether nothing could turn up that should keep a node from starting once its needs are verified."""
    state = board.state
    may_stand_trial = state.proposer and state.rules > 2  # Its bridge would take a turn in the workspace.
    return not (state.status == "stopping" or state.plan.requires or state.plan.budget.deadline or may_stand_trial)


def _may_ride(board: Board, attempt: Attempt) -> str | None:
    """The node that may wait in a slow attempt's lane, so as to start the moment that the attempt is verified.

    Only where nothing could turn up meanwhile that would better deserve its slot.
    """
    state = board.state
    spare = board.free_slots - len(board.startable) > state.plan.parallel // 2
    if not is_calm(board) or not spare or attempt.step == "expand" or goes_alone(board, attempt.node):
        return None
    follower = _follower(board, attempt.node)
    return follower if follower and _may_share(board, follower, attempt.node) else None


def _follower(board: Board, id: str) -> str | None:
    """The next node of a straight chain."""
    after = board.graph.after[id]
    if len(after) != 1 or (board.submitted and split_id(id)[0] in board.submitted):
        return None
    (follower,) = after
    taken = board.state.nodes[follower].held or follower in board.in_lane or board.is_awaited(follower)
    return follower if len(board.graph.needs[follower]) == 1 and not taken else None


def _may_join(board: Board, id: str, other: str) -> bool:
    backlog = len(board.startable) > _BACKLOG * board.state.plan.parallel
    return backlog or board.graph.after[id].keys() == board.graph.after[other].keys()


def take(board: Board, id: str) -> Attempt:
    board.in_lane.add(id)
    board.offer(id)
    node, spec = board.state.nodes[id], board.current(id)
    # An attempt carries only what it uses: a long literal `for_each` must not travel with every child.
    unused = NOT_CARRIED if node.step == "expand" else _NOT_CARRIED_ON
    spec = spec.without(unused | {"pre"} if node.step != "act" or (node.trouble and node.trouble.waive_pre) else unused)
    delivery = node.delivery if node.step == "deliver" else None
    attempt = Attempt(id, node.number, node.step, spec, node.state == "executing", guard(board, id), delivery=delivery)
    attempt.sealing = board.sealing if attempt.guard or spec.generate else ()
    attempt.submitted = _submitted(board, id) if board.submitted else None
    return attempt


def _submitted(board: Board, id: str) -> dict[str, list[str]]:
    asks, source = board.submitted, board.spec(id).for_each
    paths = expression(source).paths if isinstance(source, str) else ()
    listed_by = next((str(path[1]) for path in paths if path[0] == "nodes" and path[1] in asks), "")
    stands_for = {"output": split_id(id)[0], "item": listed_by} | {f"nodes.{node}": node for node in asks}
    return {name: asks[node] for name, node in stands_for.items() if node in asks}


def _may_share(board: Board, id: str, other: str) -> bool:
    return board.spec(id).queue == board.spec(other).queue and not goes_alone(board, id)


def goes_alone(board: Board, id: str) -> bool:
    """What a proposer had a hand in, or a person must approve, shares no lane."""
    return (
        id == REQUIRES
        or is_guarded(board, id)
        or bool(board.trial_of(id) or approvals.needed(board, id))
        or board.by_proposer(id)
        or id in board.state.misled
        or board.state.nodes[id].step == "deliver"
        or bool(board.current(id).generate)
    )


def _past_deadline(board: Board) -> bool:
    if board.time_left > 0:
        return False
    if not any(escalation.node is None for escalation in board.state.escalations.values()):
        escalate(board, None, "budget", [draws.deadline_fact(board)])
    return True
