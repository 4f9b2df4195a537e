"""The graph of a run's unfinished work. Every change to it costs the degree of the nodes that it touches."""

from collections.abc import Collection, Iterable, Iterator

from replan.planner.run.messages import DONE_WHEN
from replan.planner.walks import breadth_first


class Graph:
    def __init__(self) -> None:
        self.needs: dict[str, dict[str, None]] = {}
        """For each node that is not verified, those of its needs that are not."""
        self.after: dict[str, dict[str, None]] = {}
        """The nodes that need each one. A verified node keeps the list that it had."""
        self.rank: dict[str, int] = {}
        """The number of nodes on the longest path that starts at each."""
        self.broken_needs: dict[str, int] = {}
        self._broken: set[str] = set()

    def __contains__(self, id: object) -> bool:
        return id in self.needs

    def __len__(self) -> int:
        return len(self.needs)

    def add(self, id: str, *, broken: bool) -> None:
        self.needs[id], self.after[id], self.broken_needs[id] = {}, {}, 0
        if broken:
            self._broken.add(id)

    def set_needs(self, needs: dict[str, Iterable[str]]) -> list[str]:
        """Gives the nodes whose rank may have changed."""
        touched = dict.fromkeys(needs)
        for id, wanted in needs.items():
            touched |= self._cut_loose(id)
            for need in wanted:
                if need in self.needs:
                    self._link(need, id)
                    touched[need] = None
        self._tie_ends(touched)
        return self.rerank(touched)

    def remove(self, id: str) -> list[str]:
        """It is verified, or has left the plan. Gives the nodes that needed it."""
        loose = self._cut_loose(id)
        after = self.mark(id, broken=False)
        for other in after:
            del self.needs[other][id]
        del self.needs[id], self.broken_needs[id]
        self._tie_ends(loose)
        return after

    def mark(self, id: str, *, broken: bool) -> list[str]:
        """Say whether it is failed or invalidated. Gives the nodes that need it."""
        change, after = broken - (id in self._broken), list(self.after[id])
        if change:
            (self._broken.add if broken else self._broken.discard)(id)
            for other in after:
                self.broken_needs[other] += change
        return after

    def below(self, id: str) -> Iterator[str]:
        """What builds on a node, breadth first."""
        return breadth_first([id], lambda each: filter(self.needs.__contains__, self.after.get(each, ())))

    def _link(self, need: str, id: str) -> None:
        if need not in self.needs[id]:
            self.needs[id][need] = self.after[need][id] = None
            self.broken_needs[id] += need in self._broken

    def _unlink(self, need: str, id: str) -> None:
        del self.needs[id][need], self.after[need][id]
        self.broken_needs[id] -= need in self._broken

    def _cut_loose(self, id: str) -> dict[str, None]:
        before = dict(self.needs[id])
        for need in before:
            self._unlink(need, id)
        return before

    def _tie_ends(self, ids: Iterable[str]) -> None:
        """The finish line needs exactly the nodes that nothing else needs."""
        for id in ids if DONE_WHEN in self.needs else ():
            if id != DONE_WHEN and not self.after[id]:
                self._link(id, DONE_WHEN)
            elif DONE_WHEN in self.after[id] and len(self.after[id]) > 1:
                self._unlink(id, DONE_WHEN)

    def rerank(self, ids: Collection[str]) -> list[str]:
        """Rank these nodes and all that they need, last first."""
        waits_for, unseen = dict.fromkeys(ids, 0), list(ids)
        while unseen:
            for need in self.needs[unseen.pop()]:
                if need not in waits_for:
                    unseen.append(need)
                waits_for[need] = waits_for.get(need, 0) + 1
        due = [id for id, count in waits_for.items() if not count]
        for id in due:
            self.rank[id] = 1 + max(map(self.rank.__getitem__, self.after[id]), default=0)
            for need in self.needs[id]:
                waits_for[need] -= 1
                if not waits_for[need]:
                    due.append(need)
        return due
