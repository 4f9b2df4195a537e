"""Questions about all of a plan's nodes, answered once and then kept up to date at the cost of each bridge."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable
from itertools import chain
from typing import Any, TypeVar

from replan.planner.plan.model import Node, Plan

_T = TypeVar("_T", bound=Hashable)


class Tallies:
    def __init__(self) -> None:
        self._counts: dict[Callable[[Node], Iterable[Any]], Counter[Any]] = {}

    def of(self, plan: Plan, terms: Callable[[Node], Iterable[_T]]) -> Collection[_T]:
        """All that `terms` gives for the nodes of the run's plan, in no certain order."""
        if terms not in self._counts:
            self._counts[terms] = Counter(chain.from_iterable(map(terms, plan.nodes.values())))
        return self._counts[terms].keys()

    def replace(self, old: Collection[Node], new: Collection[Node]) -> None:
        for terms, counts in self._counts.items():
            counts.update(chain.from_iterable(map(terms, new)))
            for term in chain.from_iterable(map(terms, old)):
                counts[term] -= 1
                if not counts[term]:
                    del counts[term]
