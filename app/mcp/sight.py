"""What an agent may see of the ledger: some runs, a page at a time, and no more than a proposer is told.

Evidence is never read here, since it holds what sealed checks say.
"""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any, TypeVar

from pydantic_core import to_json
from sqlalchemy import select

from replan.activities.ledger import tables
from replan.activities.ledger.context import Context
from replan.activities.ledger.store import Ledger
from replan.activities.sandbox.files import within
from replan.activities.secrets import Secrets
from replan.mcp import model
from replan.mcp.settings import Settings
from replan.planner.errors import BadInput
from replan.planner.evidence import Fact
from replan.planner.plan.expressions import as_text
from replan.planner.run.messages import Entry
from replan.quests.desk import Desk
from replan.views.history import require_node
from replan.views.model import Escalation, NodeStatus, facts_of
from replan.views.status import RunView
from replan.views.summary import Outline
from replan.views.words import sentence

T = TypeVar("T")

PAGE_ROWS, PAGE_BYTES = 50, 16_000
_CHARS, _OUTPUT_CHARS, _MOST_FACTS, _MOST_WAITING = 500, 8000, 6, 3
_EVENTS = tables.Table.metadata.tables["events"].c
_FIRST = {"failed": 0, "executing": 1}
_STEPS = {
    "running": "Not finished. Call run_status with `wait`.",
    "waiting": "Not finished: it waits for a person (see `waiting`), or for an answer (see quest_next).",
    "interrupted": "Not finished, and nothing drives it. If it is yours, call start_plan with the same plan and id.",
    "verified": "It is finished, and verified.",
    "aborted": "It has ended, and is not verified.",
}


class Sight:
    def __init__(self, ledger: Ledger, settings: Settings) -> None:
        self.ledger, self._settings = ledger, settings

    def run(self, id: str) -> tables.Run:
        """The refusal is the same whether a run is hidden or is not there."""
        if self.ledger.key_of(id) and self._shows(run := self.ledger.run(id)):
            return run
        raise BadInput(f"this server has no quest or run '{id}'; list_quests and list_runs give the ids")

    def _shows(self, run: tables.Run) -> bool:
        if self._settings.quests:
            return run.id in self._settings.quests
        return within(Context.of(run).workspace, [self._settings.workspace]) or Desk(self.ledger, run.id).is_quest

    def _runs(self) -> Iterator[tables.Run]:
        return filter(self._shows, self.ledger.runs())

    def tally(self, run: tables.Run) -> model.Counted:
        return model.Counted(**vars(Desk(self.ledger, run.id).status()), quest=run.id, goal=_cut(run.goal))

    def quests(self, after: int) -> model.Page[model.Counted]:
        def tallies() -> Iterator[model.Counted]:
            for run in self._runs():
                with suppress(BadInput):  # It has no `ask`.
                    yield self.tally(run)

        return _page(islice(tallies(), after, None), after)

    def runs(self, after: int) -> model.Page[model.Run]:
        return _page((_summary(Outline.read(self.ledger, run)) for run in islice(self._runs(), after, None)), after)

    def inbox(self, after: int) -> model.Page[model.Waiting]:
        found: list[tuple[Escalation, _Filter]] = []
        for run in self._runs():
            told = _Filter(run)
            found += ((each, told) for each in Outline.read(self.ledger, run).escalations.values())
        found.sort(key=lambda pair: pair[0].at)
        return _page((told.waiting(each) for each, told in found[after:]), after)

    def report(self, run: tables.Run, node: str | None, after: int) -> model.Report:
        view, told = RunView(self.ledger, run), _Filter(run)
        view.catch_up()
        if node is not None and node not in view.nodes:
            raise BadInput(f"run {run.id} has no node '{node}'")
        ids = [node] if node else sorted(view.nodes, key=lambda id: _FIRST.get(view.nodes[id].state, len(_FIRST)))

        def row(id: str) -> model.NodeRow:
            found = view.nodes[id]
            output = told.value(self._output(run, id, found), _OUTPUT_CHARS if node else _CHARS)
            return model.NodeRow(id, found.state, found.attempts, output, told.facts(found.facts))

        summary, page = _summary(view), _page(map(row, ids[after:]), after)
        waiting = (each for each in view.escalations.values() if node in (None, each.node))
        return model.Report(
            **vars(summary),
            counts=dict(Counter(each.state for each in view.nodes.values())),
            waiting=[told.waiting(each) for each in islice(waiting, _MOST_WAITING)],
            nodes=page.found,
            more=page.more,
            next_step=_STEPS[summary.status],
        )

    def _output(self, run: tables.Run, id: str, node: NodeStatus) -> Any:
        """Until its items are gathered, a `for_each` has their list as its output, with the columns that are hidden."""
        for last in self.ledger.receipts(run.id, id)[:1] if node.state == "verified" else ():
            if last.output and json.loads(last.outcome or "{}").get("result") != "expanded":
                return self.ledger.unpack(run.id, last.output)
        return None

    def history(self, id: str, node: str | None, after: int) -> model.Page[model.Event]:
        told = _Filter(self.run(id))
        query = select(_EVENTS.seq, _EVENTS.at, _EVENTS.node, _EVENTS.kind, _EVENTS.data).where(_EVENTS.run == id)
        if node:
            require_node(self.ledger, id, node)
            entries = self.ledger.entries(id, node=node, after=after)
        else:
            rows = self.ledger.execute(query.where(_EVENTS.seq > after).order_by(_EVENTS.seq).limit(PAGE_ROWS + 1))
            entries = [Entry(seq, at, of, kind, json.loads(data)) for seq, at, of, kind, data in rows]
        page = _page(map(told.event, entries), 0)
        return replace(page, more=page.more and page.found[-1].seq)


class _Filter:
    """Every value of a run that reaches an agent goes through here."""

    def __init__(self, run: tables.Run) -> None:
        self._blur: Callable[[Any], Any] = Secrets(Context.of(run).secrets, os.environ, run.signing_key).blur

    def value(self, value: Any, most: int = _CHARS) -> Any:
        return _cut(self._blur(value), most)

    def facts(self, facts: list[Fact]) -> list[Fact]:
        """Two kinds quote a plan: a bridge that is held for a person, and why a bridge was refused."""
        shown = (fact for fact in facts if not (fact.where.startswith("refused ") and ".sealed" in fact.where))
        return [
            Fact(self.value(fact.where), self.value(fact.expected), self.value(_unsealed(fact.actual)))
            for fact in islice(shown, _MOST_FACTS)
        ]

    def waiting(self, each: Escalation) -> model.Waiting:
        return model.Waiting(each.run, each.id, each.node, each.reason, self.facts(each.facts))

    def event(self, entry: Entry) -> model.Event:
        text = _cut(sentence(replace(entry, data=self._blur(entry.data))))
        return model.Event(entry.seq, round(entry.at, 3), entry.node, entry.kind, text, self.facts(facts_of(entry)))


def _unsealed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _unsealed(each) for key, each in value.items() if key != "sealed"}
    return [_unsealed(each) for each in value] if isinstance(value, list) else value


def _cut(value: Any, most: int = _CHARS) -> Any:
    text = as_text(value)
    return value if len(text) <= most else f"{text[:most]}... ({len(text):,} characters in all)"


def _summary(outline: Outline) -> model.Run:
    found = outline.summary()
    return model.Run(found.id, _cut(found.goal), found.status, len(found.escalations))


def _page(rows: Iterable[T], start: int) -> model.Page[T]:
    found: list[T] = []
    size = 0
    for row in rows:
        size += len(to_json(row))
        if found and (len(found) == PAGE_ROWS or size > PAGE_BYTES):
            return model.Page(found, start + len(found))
        found.append(row)
    return model.Page(found, None)
