"""Level 5 of the cascade: each judge's mark, and the rating that the marks make together."""

from statistics import fmean, pstdev

from replan.planner.evidence import Fact
from replan.planner.plan.selection import Judges
from replan.planner.run.board import Board
from replan.planner.run.candidates import Candidate, Search
from replan.planner.run.messages import Sample, Want
from replan.planner.sampling import draws


def consult(board: Board, id: str, search: Search, candidate: Candidate, judges: Judges) -> None:
    candidate.fate = "judging"
    draws.ask(board, id, search, [Want(candidate.index, judge=each) for each in range(len(judges.models))])


def on_mark(board: Board, id: str, search: Search, candidate: Candidate, sample: Sample) -> None:
    judges, answers = board.spec(id).judges, (sample.reply or {}).get("answers")
    assert judges
    whole = isinstance(answers, list) and len(answers) == len(judges.questions)
    candidate.marks.append(fmean(answers) if answers and whole and all(type(a) is bool for a in answers) else None)
    if candidate.marks[-1] is None:
        candidate.silence.append(Fact("a judge", "an answer to each question", sample.flaw or sample.reply))
    if len(candidate.marks) == len(judges.models):
        rate(board, id, search, candidate)


def rate(board: Board, id: str, search: Search, candidate: Candidate) -> None:
    """A panel that is not whole gives no rating, since the missing judge might have objected."""
    judges, marks = board.spec(id).judges, [mark for mark in candidate.marks if mark is not None]
    if judges and len(marks) == len(judges.models):
        candidate.rating = min(marks) if judges.rank == "min" else fmean(marks) - judges.spread * pstdev(marks)
    candidate.level = "judges" if candidate.holds else candidate.level
    draws.settle(board, id, search, candidate, "passed" if candidate.holds else "failed")
