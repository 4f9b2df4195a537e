"""A `generate` node as the subject of a search.

Its first attempt checks `pre` and writes the brief. The search then runs as errands, and a second attempt delivers the
winner. No other candidate touches the workspace.
"""

from replan.planner.evidence import Fact
from replan.planner.people.escalations import escalate
from replan.planner.plan.model import Node
from replan.planner.plan.selection import Generate
from replan.planner.recovery import ladder
from replan.planner.run.board import Board
from replan.planner.run.candidates import Candidate, Search
from replan.planner.run.guards import guard
from replan.planner.run.messages import CANDIDATE, PROPOSER, Delivery, Vet
from replan.planner.sampling import draws
from replan.planner.sampling.strategies import CLIMBERS, POLICIES
from replan.planner.search.subject import Subject


def begin(board: Board, id: str, opened: int) -> None:
    search, spec = draws.begin(board, id, "generate"), board.spec(id)
    search.opened, how = opened, Candidates().settings(board, id, search)
    board.note("search", id, search=search.id, strategy=how.strategy, attempt=opened)
    # One candidate would leave `auto` nothing to rank.
    wide = how.strategy == "auto" and (spec.score or spec.judges)
    draws.ask_for(board, id, search, POLICIES["best_of_n" if wide else how.strategy](search, how))


class Candidates(Subject):
    def settings(self, board: Board, id: str, search: Search) -> Generate:
        how = board.current(id).generate
        assert how
        return how

    def waits_for_room(self, board: Board, id: str) -> bool:
        spec = board.spec(id)
        return bool(spec.post or spec.sealed or spec.score)

    def send_vet(self, board: Board, id: str, search: Search, candidate: Candidate) -> bool:
        if not self.waits_for_room(board, id):
            return False
        steers = self.settings(board, id, search).strategy in CLIMBERS
        errand = Vet(id, search.id, candidate.index, draw=candidate.draw, opened=search.opened, scores_any=steers)
        board.send_errand(
            CANDIDATE, errand, f"check candidate {candidate.index} for {id}", board.current(id), guard(board, id)
        )
        return True

    def ranking(self, board: Board, id: str) -> Node:
        return board.spec(id)

    def may_need_a_person(self, board: Board, id: str) -> bool:
        spec = board.spec(id)
        return bool(spec.judges or spec.score or not (spec.post or spec.sealed))

    def conclude(self, board: Board, id: str, search: Search, why: str) -> None:
        best = next(iter(search.ranked()), None)
        facts = [*_summary(search, why), *(search.original(best).facts if best else [])]
        if best and best.holds:
            search.winner = best.index
            board.note("chosen", id, search=search.id, candidate=best.index, why=why)
            if doubt := doubt_about(board, id, best):
                escalate(board, id, "review", [doubt, *best.silence, *best.changes])
            else:
                deliver(board, id, search)
        elif why in ("tokens", "usd", "deadline"):
            escalate(board, id, "budget", [draws.ceiling_fact(board, why), *facts])
        else:
            board.note("chosen", id, search=search.id, candidate=None, why=why)
            if why == "outage":
                lose(board, id, [Fact("the proposer", "a reply", search.flaw), *facts], to_a_person=True)
            elif unknown := search.having("unknown"):
                escalate(board, id, "review", [*_summary(search, why), *unknown[0].facts])
            else:
                lose(board, id, facts)


def _summary(search: Search, why: str) -> list[Fact]:
    stop = {"depth": "the strategy allows no more", "plateau": "they had stopped improving"}.get(why, f"stop: {why}")
    return [Fact("generate", "a candidate that passes", f"none of {search.sample}; {stop}")]


def doubt_about(board: Board, id: str, winner: Candidate) -> Fact | None:
    spec = board.current(id)
    if spec.generate and not (spec.post or spec.sealed):
        return Fact("post", "a deterministic check", "none, so only a person can pass it")
    if spec.generate and spec.score and winner.score is None:
        return Fact("score", "a number", "none for any candidate that passed")
    if spec.judges and winner.rating is None:
        return Fact("judges", "an answer from each", f"{sum(each is not None for each in winner.marks)} answered")
    if spec.judges and winner.rating is not None and winner.rating < spec.judges.review_below:
        return Fact("judges", f"a rating of at least {spec.judges.review_below:g}", round(winner.rating, 3))
    return None


def deliver(board: Board, id: str, search: Search) -> None:
    assert search.winner is not None
    node, winner = board.state.nodes[id], search.candidates[search.winner]
    node.step, node.delivery = "deliver", Delivery(search.opened, (PROPOSER, winner.draw), winner.vet)
    board.release(id)


def check_again(board: Board, id: str, search: Search) -> None:
    """A person has seen to whatever kept the checks from telling."""
    for candidate in search.having("unknown"):
        candidate.fate = "due"
        board.state.vetting.append(id)


def lose(board: Board, id: str, facts: list[Fact], *, to_a_person: bool = False) -> None:
    """The search has failed, as any action may."""
    node = board.state.nodes[id]
    assert node.trouble and node.trouble.search
    board.note("attempt", id, attempt=node.trouble.search.opened, result="failed", facts=facts)
    node.trouble.search, node.trouble.facts = None, facts
    (ladder.hand_over if to_a_person else ladder.on_lost)(board, id, facts)
