"""A run that someone keeps looking at: its state, and the definitions, revisions and timings behind it.

It holds the nodes and not the history. After the first look, a question costs what is new and what it shows.
"""

import json
import time
from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from replan.activities.ledger import reading, tables
from replan.activities.ledger.store import Ledger
from replan.planner.plan.model import Budget
from replan.planner.run.messages import DONE_WHEN, Entry, child_id, split_id
from replan.views.model import NodeStatus
from replan.views.shape import Shape
from replan.views.status import STATES, RunView

Definition = dict[str, Any]
"""A node as its author would write it."""
_NOTED = ("bridge", "answered", "status")
_ROUTINE = [*(state for state in STATES if state != "failed"), "expanded", "vetted"]


@dataclass(frozen=True, slots=True)
class Edit:
    """What one bridge did to one node. `node` is None for a bridge that changed nothing."""

    revision: int
    entry: Entry
    node: str | None
    before: Definition | None
    after: Definition | None


@dataclass(slots=True)
class Span:
    """One attempt, in seconds of working time: the run's clock stops while all of it waits for a person."""

    start: float
    end: float | None = None
    result: str = "executing"


@dataclass(frozen=True, slots=True)
class Pause:
    at: float
    """In working time."""
    seconds: float


@dataclass
class Written:
    """The plan after its bridges."""

    definitions: dict[str, Definition]
    budget: Budget
    edits: list[Edit] = field(default_factory=list)

    def revise(self, revision: int, entry: Entry) -> None:
        changes: dict[str, Definition | None] = entry.data["nodes"] | dict.fromkeys(entry.data["drop"])
        for id, after in changes.items():
            self.edits.append(Edit(revision, entry, id, self.definitions.pop(id, None), after))
            if after is not None:
                self.definitions[id] = after
        if not changes:
            self.edits.append(Edit(revision, entry, None, None, None))

    @cached_property
    def undoable(self) -> list[str]:
        return [id for id, definition in self.definitions.items() if definition.get("undo")]


def label(node: NodeStatus) -> str:
    return "accepted" if node.override else "skipped" if node.skipped else node.state


def is_routine(entry: Entry) -> bool:
    """A step that a run with no trouble would also take, or that only follows from another node's."""
    if entry.kind in _ROUTINE:
        return not entry.data.get("override")
    return entry.kind == "attempt" and entry.data["result"] == "verified"


class WatchedRun(RunView):
    def __init__(self, ledger: Ledger, run: tables.Run) -> None:
        super().__init__(ledger, run)
        self.shape = Shape(self.nodes)
        self.bridges: list[Entry] = []
        self.pauses: list[Pause] = []
        self._ceilings: dict[str, Any] = {}
        self._paused_at: float | None = None
        self._resumptions: list[tuple[int, float]] = [(0, 0.0)]
        """Each entry at which the clock went on, with how long it had stood in all."""
        self._tallies: dict[str | None, Counter[str]] = {}
        self._notable: list[Entry] = []
        self._started: dict[str, None] = {}
        self._notable_until = self._started_until = 0
        for entry in ledger.entries(run.id, kinds=_NOTED) if self.seq else ():  # What lies behind the snapshot.
            if entry.seq <= self.seq:
                self._note(entry)

    def apply(self, entry: Entry) -> None:
        id, tallies = entry.node or "", []
        if self._tallies and entry.kind in STATES and id != DONE_WHEN:
            group, index = split_id(id)
            tallies = [self._tallies[key] for key in (None, *[group] * (index is not None)) if key in self._tallies]
        for tally in tallies:
            tally[label(self.nodes[id])] -= 1
        super().apply(entry)
        for tally in tallies:
            tally[label(self.nodes[id])] += 1
        if entry.kind in ("expanded", "bridge"):
            self._tallies.clear()
        if entry.kind in _NOTED:
            self._note(entry)

    def _note(self, entry: Entry) -> None:
        match entry.kind:
            case "bridge":
                self.bridges.append(entry)
                self.shape = Shape(self.nodes)
                vars(self).pop("written", None)
            case "answered" if entry.data.get("budget"):
                self._ceilings |= Budget.model_validate(entry.data["budget"]).given()
            case "status":
                if self._paused_at is not None:
                    self.pauses.append(Pause(self.working_time(), entry.at - self._paused_at))
                    self._resumptions.append((entry.seq, self._resumptions[-1][1] + entry.at - self._paused_at))
                self._paused_at = None if entry.data["status"] == "running" else entry.at

    @cached_property
    def written(self) -> Written:
        plan = json.loads(self.ledger.get(self.run.id, self.run.plan))
        definitions = plan.get("nodes", {}) | {DONE_WHEN: {"post": plan.get("done_when", [])}}
        written = Written(definitions, Budget.model_validate(plan.get("budget", {})))
        for revision, entry in enumerate(self.bridges, 1):
            written.revise(revision, entry)
        return written

    @property
    def budget(self) -> Budget:
        return self.written.budget.model_copy(update=self._ceilings)

    def definition(self, node: str) -> Definition:
        """The children of a `for_each` share their group's."""
        return self.written.definitions[split_id(node)[0]]

    def tally(self, group: str | None = None) -> dict[str, int]:
        """How many have each label: of one `for_each`'s items, or else of all nodes but the finish line."""
        if group not in self._tallies:
            ids = (child_id(group, n) for n in range(self.nodes[group].items or 0)) if group else self.nodes
            self._tallies[group] = Counter(label(self.nodes[id]) for id in ids if id != DONE_WHEN)
        return dict(+self._tallies[group])

    def can_undo(self) -> bool:
        nodes = ((id, self.nodes[id]) for id in self.written.undoable)
        return any(
            node.state == "verified" or (node.items and self.tally(id).keys() & {"verified", "accepted", "skipped"})
            for id, node in nodes
        )

    def notable(self) -> list[Entry]:
        """The entries that are not routine."""
        new = reading.except_of(self.ledger, self.run.id, self._notable_until, self.seq, _ROUTINE, '"override"')
        self._notable += (entry for entry in new if not is_routine(entry))
        self._notable_until = self.seq
        return self._notable

    def attempted(self) -> list[str]:
        """The nodes in the order that they first started."""
        self._started |= dict.fromkeys(reading.started(self.ledger, self.run.id, self._started_until, self.seq))
        self._started_until = self.seq
        return list(self._started)

    def spans(self, nodes: list[str]) -> dict[str, list[Span]]:
        found: dict[str, list[Span]] = {id: [] for id in nodes}
        for entry in reading.about(self.ledger, self.run.id, nodes):
            if entry.seq <= self.seq and entry.kind in ("executing", "attempt", "verified", "failed"):
                spans, at = found[entry.node or ""], self.working_time(entry)
                if spans and spans[-1].end is None:
                    spans[-1].end = at
                    spans[-1].result = "unknown" if entry.kind == "executing" else entry.data.get("result", entry.kind)
                if entry.kind == "executing":
                    spans.append(Span(at))
        return found

    def working_time(self, entry: Entry | None = None) -> float:
        """By default, now."""
        at, seq = (entry.at, entry.seq) if entry else (self._paused_at or time.time(), self.seq)
        stood = self._resumptions[bisect_right(self._resumptions, seq, key=lambda each: each[0]) - 1][1]
        return at - (self.started or at) - stood
