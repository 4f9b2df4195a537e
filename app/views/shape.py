"""The graph of a run's plan as it stands between two bridges. Each part is worked out once, when it is asked for."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from graphlib import TopologicalSorter
from heapq import heappop, heappush
from itertools import islice

from replan.planner.run.messages import DONE_WHEN, split_id
from replan.planner.walks import breadth_first
from replan.views.model import Escalation, NodeStatus

MOST_BOXES, MOST_EDGES = 80, 160
"""A page of the graph. The time to lay one out grows faster than its edges."""
_MOST_KEPT, _MOST_NEAR = 32, 12


class Shape:
    def __init__(self, nodes: Mapping[str, NodeStatus]) -> None:
        self._nodes = nodes
        self._below: dict[str, list[str]] = {}

    @cached_property
    def needs(self) -> dict[str, list[str]]:
        """Each `for_each` is one node. The finish line needs the nodes that nothing else needs."""
        needs = {id: node.needs for id, node in self._nodes.items() if "[" not in id and id != DONE_WHEN}
        return needs | {DONE_WHEN: self.ends} if DONE_WHEN in self._nodes else needs

    @cached_property
    def ends(self) -> list[str]:
        needed = {need for node in self._nodes.values() for need in node.needs}
        return [id for id in self._nodes if id not in needed and "[" not in id and id != DONE_WHEN]

    @cached_property
    def after(self) -> defaultdict[str, list[str]]:
        after = defaultdict(list)
        for id, needs in self.needs.items():
            for need in needs:
                after[need].append(id)
        return after

    @cached_property
    def pages(self) -> list[list[str]]:
        """Needs first, and otherwise as written."""
        pages: list[dict[str, None]] = [{}]
        edges = 0
        for id in self._in_order():
            edges += len(pages[-1].keys() & self.needs[id])
            if len(pages[-1]) == MOST_BOXES or edges > MOST_EDGES:
                pages.append({})
                edges = 0
            pages[-1][id] = None
        return list(map(list, pages))

    def _in_order(self) -> Iterator[str]:
        ids = list(self.needs)
        place = {id: index for index, id in enumerate(ids)}
        if all(place[need] < index for index, needs in enumerate(self.needs.values()) for need in needs):
            yield from ids
            return
        sorter, ready = TopologicalSorter(self.needs), list[int]()
        sorter.prepare()
        while sorter.is_active():
            for id in sorter.get_ready():
                heappush(ready, place[id])
            yield (first := ids[heappop(ready)])
            sorter.done(first)

    def near(self, id: str) -> list[str]:
        """A node with its nearest ancestors and descendants, needs first."""
        most = _MOST_NEAR
        while True:
            sides = (islice(breadth_first([id], way.__getitem__), most) for way in (self.needs, self.after))
            ids = dict.fromkeys([id, *(each for side in sides for each in side)])
            needs = {each: [need for need in self.needs[each] if need in ids] for each in ids}
            if sum(len(set(each)) for each in needs.values()) <= MOST_EDGES:
                return list(TopologicalSorter(needs).static_order())
            most //= 2

    def blocked_by(self, escalation: Escalation) -> list[str]:
        """What cannot go on without an answer, nearest first."""
        id = escalation.node
        if id is None or escalation.about_requires:
            return [it for it, node in self._nodes.items() if node.state not in ("verified", "executing") and it != id]
        if (group := split_id(id)[0]) not in self._below:
            if len(self._below) == _MOST_KEPT:
                self._below.clear()
            below = breadth_first([group], self.after.__getitem__)
            self._below[group] = sorted(below, key=DONE_WHEN.__eq__)
        return [group, *self._below[group]] if group != id else self._below[group]
