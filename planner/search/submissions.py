"""An `ask` node from its opening to its end.

Its first attempt checks `pre` and writes the brief. Each submission is then one more attempt, which judges it. An
`item` entry tells of every change that an agent can see.
"""

from replan.planner.errors import BadInput
from replan.planner.evidence import Fact
from replan.planner.people.escalations import escalate, fail, withdraw
from replan.planner.plan.asks import Ask
from replan.planner.plan.selection import Generate
from replan.planner.recovery import ladder
from replan.planner.run.board import Board
from replan.planner.run.candidates import Candidate, Search
from replan.planner.run.messages import Delivery, Outcome, Submission
from replan.planner.run.state import Asked, Trouble
from replan.planner.sampling import draws, judging
from replan.planner.search import generating
from replan.planner.search.subject import Subject


def _of(board: Board, id: str) -> tuple[Asked, Ask]:
    asked, ask = board.state.nodes[id].asked, board.current(id).ask
    assert asked and ask
    return asked, ask


def begin(board: Board, id: str, opened: int) -> None:
    board.state.nodes[id].asked = Asked(opened)
    board.hold(id)
    ask = _of(board, id)[1]
    board.tell(id, "TODO", opened=opened, lease=ask.lease, final=ask.final)


def on_submission(board: Board, submission: Submission) -> None:
    """Raises BadInput, and changes nothing, unless the node is waiting for one."""
    state, id = board.state, submission.node
    node = state.nodes.get(id)
    if node and node.asked and submission.id in (node.asked.submission, node.asked.failed):
        return  # It was sent twice.
    if state.ended or state.status == "stopping":
        raise BadInput("the run has ended")
    if not node or not node.asked or node.asked.state != ("REVIEW" if submission.corrector else "TODO"):
        raise BadInput("it is settled, or not yet open")
    held = [each for each in state.escalations.values() if each.node == id] if submission.corrector else []
    if not any(each.reason == "review" for each in held) if submission.corrector else node.asked.submission:
        raise BadInput("another submission for it is being checked")
    for escalation in held:
        withdraw(board, escalation, f"{submission.corrector} corrected the answer")
    node.asked.submission, node.asked.gave_up, node.asked.corrector = submission.id, False, submission.corrector
    if submission.give_up is not None:
        node.step = "recheck"
        review(board, id, [Fact("the agent gave up", None, submission.give_up)], gave_up=True)
    else:
        node.step, node.delivery = "deliver", Delivery(node.asked.opened, data=submission.data)
        board.release(id)


def on_checked(board: Board, id: str, number: int, outcome: Outcome) -> None:
    """Take up a submission that its checks did not verify."""
    node = board.state.nodes[id]
    if not outcome.began and node.delivery:  # Nothing could look at it, so a retry is to deliver it again.
        review(board, id, outcome.facts)
        return
    node.delivery = None
    if outcome.result == "failed" and not _of(board, id)[0].corrector:  # A person's slip must not end the item.
        on_failed(board, id, outcome.facts)
    elif outcome.result == "unjudged":
        _consult(board, id, number)
    else:
        node.step = "recheck"
        review(board, id, outcome.facts)


def review(board: Board, id: str, facts: list[Fact], *, gave_up: bool = False) -> None:
    _of(board, id)[0].gave_up = gave_up
    board.tell(id, "REVIEW", facts=facts, gave_up=gave_up, attempt=board.state.nodes[id].number - 1)
    escalate(board, id, "review", facts)


def on_failed(board: Board, id: str, facts: list[Fact]) -> None:
    (asked, ask), node = _of(board, id), board.state.nodes[id]
    was_reviewed = asked.state == "REVIEW"
    asked.tries += not (was_reviewed and ask.final)
    node.step, node.delivery = "act", None
    if asked.tries < ask.tries and not (was_reviewed and ask.final):
        board.hold(id)
        board.tell(id, "TODO", facts=facts)
        return
    board.tell(id, "DONE", facts=facts, final=ask.final)
    if ask.final:
        node.trouble = Trouble(facts)
        board.hold(id)
        fail(board, id)
    else:
        ladder.on_lost(board, id, facts)


def _consult(board: Board, id: str, number: int) -> None:
    """The panel is the last level of a search whose one candidate has passed."""
    judges, search = board.spec(id).judges, draws.begin(board, id, "judge")
    assert judges
    search.opened, search.sample = _of(board, id)[0].opened, 1
    search.candidates[0] = Candidate(0, number, level="post", holds=True)
    judging.consult(board, id, search, search.candidates[0], judges)


class Panel(Subject):
    """A submission as the subject of a search."""

    def settings(self, board: Board, id: str, search: Search) -> Generate:
        return Generate(strategy="single")

    def conclude(self, board: Board, id: str, search: Search, why: str) -> None:
        node, candidate = board.state.nodes[id], search.candidates[0]
        assert node.trouble
        node.trouble.search, node.step = None, "recheck"
        board.note("chosen", id, search=search.id, candidate=0, why=why)
        if doubt := generating.doubt_about(board, id, candidate):
            review(board, id, [doubt, *candidate.silence])
        else:
            ladder.on_verified(board, id, None, attempt=candidate.draw)
