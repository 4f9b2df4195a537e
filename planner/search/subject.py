"""What a search is for. The loop asks its subject whatever differs between one kind of search and another."""

from abc import ABC, abstractmethod

from replan.planner.evidence import Fact
from replan.planner.plan.model import Node
from replan.planner.plan.selection import Generate
from replan.planner.run.board import Board
from replan.planner.run.candidates import Candidate, Search
from replan.planner.run.messages import Sample, Vet


class Subject(ABC):
    """Unless it says otherwise, a subject has no checks to run and nothing to rank by."""

    @abstractmethod
    def settings(self, board: Board, id: str, search: Search) -> Generate: ...

    @abstractmethod
    def conclude(self, board: Board, id: str, search: Search, why: str) -> None:
        """Use the best candidate, or go on up the ladder."""

    def admit(self, board: Board, id: str, search: Search, candidate: Candidate, sample: Sample) -> None:
        """Level 1. A sound candidate is given its `key`, and any other its `facts`. The worker has looked at it."""
        candidate.key = sample.key
        if sample.reply is None:
            candidate.facts = [Fact("reply", None, sample.flaw)]

    def waits_for_room(self, board: Board, id: str) -> bool:
        """Whether its candidates' checks take their turn with the run's other work."""
        return False

    def send_vet(self, board: Board, id: str, search: Search, candidate: Candidate) -> bool:
        """Send for levels 3 and 4. False if there is nothing to run."""
        return False

    def on_vetted(self, board: Board, id: str, vet: Vet, candidate: Candidate) -> None:  # noqa: B027
        """Learn from a candidate's checks."""

    def ranking(self, board: Board, id: str) -> Node:
        """What holds the `score` and the `judges` for those that pass."""
        return Node()

    def may_need_a_person(self, board: Board, id: str) -> bool:
        return False
