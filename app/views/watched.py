"""A run that someone keeps looking at: its state, and the definitions, revisions and timings behind it."""

import json
import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import networkx as nx

from replan.activities.ledger import tables
from replan.activities.ledger.store import Ledger
from replan.planner.plan.model import Budget
from replan.planner.run.messages import DONE_WHEN, Entry, split_id
from replan.views.status import STATES, RunView

Definition = dict[str, Any]
"""A node as its author would write it."""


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


def is_routine(entry: Entry) -> bool:
    """A step that a run with no trouble would also take, or that only follows from another node's."""
    if entry.kind in STATES:
        return entry.kind != "failed" and not entry.data.get("override")
    return entry.kind in ("expanded", "vetted") or (entry.kind == "attempt" and entry.data["result"] == "verified")


class WatchedRun(RunView):
    takes_snapshots = False

    def __init__(self, ledger: Ledger, run: tables.Run) -> None:
        super().__init__(ledger, run)
        plan = json.loads(ledger.get(run.id, run.plan))
        self.definitions: dict[str, Definition] = plan.get("nodes", {}) | {
            DONE_WHEN: {"post": plan.get("done_when", [])}
        }
        self.budget = Budget.model_validate(plan.get("budget", {}))
        self.entries: list[Entry] = []
        self.notable: list[Entry] = []
        self.edits: list[Edit] = []
        self.revisions = 0
        self.spans: dict[str, list[Span]] = {}
        """In the order that the nodes first started."""
        self.pauses: list[Pause] = []
        self._paused_at: float | None = None
        self._paused_for = 0.0

    def definition(self, node: str) -> Definition:
        """The children of a `for_each` share their group's."""
        return self.definitions[split_id(node)[0]]

    @cached_property
    def graph(self) -> "nx.DiGraph[str]":
        """Each `for_each` as one node, with edges from need to node. It iterates needs first, else as written."""
        place = {id: index for index, id in enumerate(self.nodes) if split_id(id)[1] is None}
        written: nx.DiGraph[str] = nx.DiGraph()
        written.add_nodes_from(place)
        written.add_edges_from((need, id) for id in place for need in self.nodes[id].needs)
        if DONE_WHEN in written:
            written.add_edges_from([(id, DONE_WHEN) for id in place if not written[id] and id != DONE_WHEN])
        graph: nx.DiGraph[str] = nx.DiGraph()
        graph.add_nodes_from(nx.lexicographical_topological_sort(written, key=place.__getitem__))
        graph.add_edges_from(written.edges)
        return graph

    def working_time(self, at: float | None = None) -> float:
        """By default, now."""
        at = at or self._paused_at or time.time()
        return at - (self.started or at) - self._paused_for

    def apply(self, entry: Entry) -> None:
        super().apply(entry)
        self.entries.append(entry)
        if not is_routine(entry):
            self.notable.append(entry)
        data, id = entry.data, entry.node or ""
        match entry.kind:
            case "bridge":
                self._revise(entry)
            case "answered" if data.get("budget"):
                self.budget = self.budget.model_copy(update=Budget.model_validate(data["budget"]).given())
            case "status":
                self._keep_time(entry)
            case "executing":
                self._end_span(entry, "unknown")
                self.spans.setdefault(id, []).append(Span(self.working_time(entry.at)))
            case "attempt" | "verified" | "failed":
                self._end_span(entry, data.get("result", entry.kind))

    def _revise(self, entry: Entry) -> None:
        self.revisions += 1
        changes: dict[str, Definition | None] = entry.data["nodes"] | dict.fromkeys(entry.data["drop"])
        for id, after in changes.items():
            self.edits.append(Edit(self.revisions, entry, id, self.definitions.pop(id, None), after))
            if after is not None:
                self.definitions[id] = after
        if not changes:
            self.edits.append(Edit(self.revisions, entry, None, None, None))
        vars(self).pop("graph", None)

    def _keep_time(self, entry: Entry) -> None:
        if self._paused_at is not None:
            self.pauses.append(Pause(self.working_time(), entry.at - self._paused_at))
            self._paused_for += entry.at - self._paused_at
        self._paused_at = None if entry.data["status"] == "running" else entry.at

    def _end_span(self, entry: Entry, result: str) -> None:
        if (spans := self.spans.get(entry.node or "")) and spans[-1].end is None:
            spans[-1].end, spans[-1].result = self.working_time(entry.at), result
