"""What an agent may see of the ledger: some runs, a page at a time, and no more than a proposer is told.

Evidence is never read here, since it holds what sealed checks say.
"""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any, TypeVar

from pydantic_core import from_json, to_json

from replan.activities.ledger import reading, tables
from replan.activities.ledger.context import Context
from replan.activities.ledger.items import quest_table
from replan.activities.ledger.store import Ledger
from replan.activities.sandbox.files import within
from replan.activities.secrets import Secrets
from replan.mcp import model
from replan.mcp.settings import Settings
from replan.planner.errors import BadInput
from replan.planner.evidence import Fact
from replan.planner.plan.expressions import as_text
from replan.planner.run.messages import DONE_WHEN, Entry
from replan.quests.desk import Desk
from replan.views.history import require_node
from replan.views.model import Escalation, NodeStatus, facts_of
from replan.views.summary import Outline, waiting
from replan.views.watched import WatchedRun
from replan.views.watchlist import Watchlist
from replan.views.words import sentence

T = TypeVar("T")

PAGE_ROWS, PAGE_BYTES = 50, 16_000
_CHARS, _OUTPUT_CHARS, _MOST_FACTS, _MOST_WAITING = 500, 8000, 6, 3
_READ_BYTES = 1 << 17
"""Of one output. It is more than can be shown, however the output is spelt."""
_FIRST = ("failed", "executing")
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
        self._watched = Watchlist(ledger)
        self._asking = reading.PlansWith(ledger, "ask")

    def run(self, id: str) -> tables.Run:
        """The refusal is the same whether a run is hidden or is not there."""
        if self.ledger.key_of(id) and self._shows(run := self.ledger.run(id)):
            return run
        raise BadInput(f"this server has no quest or run '{id}'; list_quests and list_runs give the ids")

    def _shows(self, run: tables.Run) -> bool:
        if self._settings.quests:
            return run.id in self._settings.quests
        context = Context.of(run)
        return within(context.workspace, [self._settings.workspace]) or quest_table(context.inputs) is not None

    def _runs(self, ids: Iterable[str]) -> Iterator[tables.Run]:
        return filter(self._shows, reading.runs_named(self.ledger, list(ids)))

    def tally(self, run: tables.Run) -> model.Counted:
        return model.Counted(**vars(Desk(self.ledger, run.id).status()), quest=run.id, goal=_cut(run.goal))

    def quests(self, after: int) -> model.Page[model.Counted]:
        asking = self._asking.runs() | reading.runs_with_items(self.ledger)  # A bridge may bring an `ask`.
        runs = self._runs(filter(asking.__contains__, reading.run_ids(self.ledger)))
        return _page(map(self.tally, islice(runs, after, None)), after)

    def runs(self, after: int) -> model.Page[model.Run]:
        runs = islice(self._runs(reading.run_ids(self.ledger)), after, after + PAGE_ROWS + 1)
        return _page(map(_summary, Outline.of_each(self.ledger, runs)), after)

    def inbox(self, after: int) -> model.Page[model.Waiting]:
        runs = {run.id: run for run in self._runs(reading.open_counts(self.ledger))}
        found = waiting(self.ledger, runs.values())[after:]
        return _page((_Filter(runs[each.run]).waiting(each) for each in found), after)

    def report(self, run: tables.Run, node: str | None, after: int) -> model.Report:
        with self._watched.open(run.id) as view:
            if node is not None and node not in view.nodes:
                raise BadInput(f"run {run.id} has no node '{node}'")
            told, counts = _Filter(run), _counts(view)

            def row(id: str) -> model.NodeRow:
                found = view.nodes[id]
                output = self._output(run, id, found, told, _OUTPUT_CHARS if node else _CHARS)
                return model.NodeRow(id, found.state, found.attempts, output, told.facts(found.facts))

            ids = [node] if node else _trouble_first(view.nodes, counts)
            summary, page = _summary(view), _page(map(row, islice(ids, after, None)), after)
            escalations = (each for each in view.escalations.values() if node in (None, each.node))
            return model.Report(
                **vars(summary),
                counts=counts,
                waiting=[told.waiting(each) for each in islice(escalations, _MOST_WAITING)],
                nodes=page.found,
                more=page.more,
                next_step=_STEPS[summary.status],
            )

    def _output(self, run: tables.Run, id: str, node: NodeStatus, told: "_Filter", most: int) -> Any:
        """Until its items are gathered, a `for_each` has their list as its output, with the columns that are hidden."""
        for last in self.ledger.receipts(run.id, id)[:1] if node.state == "verified" else ():
            if last.output and json.loads(last.outcome or "{}").get("result") != "expanded":
                start, size = reading.head(self.ledger, run.id, last.output, _READ_BYTES)
                value = from_json(start.decode(errors="ignore"), allow_partial="trailing-strings")
                return told.value(value, most, f"{size:,} bytes" if size > len(start) else None)
        return None

    def history(self, id: str, node: str | None, after: int) -> model.Page[model.Event]:
        told = _Filter(self.run(id))
        if node:
            require_node(self.ledger, id, node)
            entries = self.ledger.entries(id, node=node, after=after)
        else:
            entries = reading.between(self.ledger, id, after, after + PAGE_ROWS + 1)
        page = _page(map(told.event, entries), 0)
        return replace(page, more=page.more and page.found[-1].seq)


class _Filter:
    """Every value of a run that reaches an agent goes through here."""

    def __init__(self, run: tables.Run) -> None:
        self._blur: Callable[[Any], Any] = Secrets(Context.of(run).secrets, os.environ, run.signing_key).blur

    def value(self, value: Any, most: int = _CHARS, whole: str | None = None) -> Any:
        return _cut(self._blur(value), most, whole)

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


def _cut(value: Any, most: int = _CHARS, whole: str | None = None) -> Any:
    """`whole` is the size of the value that this one is only the start of."""
    text = as_text(value)
    if len(text) <= most and not whole:
        return value
    return f"{text[:most]}... ({whole or f'{len(text):,} characters'} in all)"


def _counts(view: WatchedRun) -> dict[str, int]:
    counts = Counter([view.nodes[DONE_WHEN].state] if DONE_WHEN in view.nodes else list[str]())
    for label, number in view.tally().items():
        counts["verified" if label in ("accepted", "skipped") else label] += number
    return dict(counts)


def _trouble_first(nodes: dict[str, NodeStatus], counts: dict[str, int]) -> Iterator[str]:
    def having(state: str) -> Iterator[str]:
        return islice((id for id, node in nodes.items() if node.state == state), counts.get(state, 0))

    return chain(*map(having, _FIRST), (id for id, node in nodes.items() if node.state not in _FIRST))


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
