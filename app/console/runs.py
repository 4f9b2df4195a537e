"""A run as a whole: its standing, budgets, timeline, revisions and quarantine."""

import os
from dataclasses import asdict
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any
from urllib.parse import quote

from replan.activities.ledger import reading
from replan.activities.ledger.store import Ledger
from replan.console.cases import case
from replan.console.models import (
    Allowance,
    Change,
    DiffRow,
    Line,
    Page,
    Quarantined,
    Run,
    RunRow,
    Timeline,
    Track,
    page_of,
)
from replan.console.texts import as_yaml, line, shortened
from replan.planner.run.messages import DONE_WHEN
from replan.views.funnel import cost_texts
from replan.views.model import RunSummary
from replan.views.summary import Outline
from replan.views.watched import Edit, WatchedRun, label
from replan.workflows.embedded.server import ui_url
from replan.workflows.payloads import workflow_id

_MOST_WAITING, _TRACKS, _RUNS, _LINES = 6, 30, 50, 100
_PER = {"repairs": "failed node, by a proposer"}


def row(run: RunSummary) -> RunRow:
    return RunRow(
        id=run.id,
        goal=run.goal,
        status=run.status,
        created=run.created,
        seconds=run.seconds,
        escalations=len(run.escalations),
    )


def rows(ledger: Ledger, page: int, search: str) -> Page[RunRow]:
    ended, search = reading.run_ids(ledger), search.casefold()
    if search:
        found = {id for id, goal in reading.goals(ledger) if search in id.casefold() or search in goal.casefold()}
        ended = {id: ended[id] for id in ended if id in found}
    ids = page_of(sorted(ended, key=ended.__getitem__), page, _RUNS, str)
    outlines = Outline.of_each(ledger, reading.runs_named(ledger, ids.items))
    return ids.holding([row(each.summary()) for each in outlines])


def overview(view: WatchedRun) -> Run:
    summary = view.summary()
    spent = asdict(view.spent) | {"deadline": summary.seconds}
    waiting = dict.fromkeys(each.node for each in summary.escalations if each.node and each.node in view.nodes)
    return Run(
        **dict(row(summary)),
        seq=view.seq,
        workspace=view.context.workspace,
        tally=view.tally(),
        done_when=label(view.nodes[DONE_WHEN]) if DONE_WHEN in view.nodes else None,
        waiting=list(waiting)[:_MOST_WAITING],
        cases=[case(view, each) for each in summary.escalations if each.node not in view.nodes],
        revisions=len(view.bridges),
        budgets=[
            Allowance(name=name, spent=spent.get(name) or 0, ceiling=ceiling, per=_PER.get(name))
            for name, ceiling in view.budget.model_dump(exclude={"samples"}).items()  # Samples are not used up.
        ],
        cost=cost_texts(view.spent),
        quarantined=len(view.quarantine),
        can_undo=view.can_undo(),
        temporal_url=_temporal_url(view),
    )


def _temporal_url(view: WatchedRun) -> str | None:
    base = ui_url(view.ledger.home)
    if not base or not base.startswith(("http://", "https://")):
        return None
    namespace = os.environ.get("TEMPORAL_NAMESPACE", "default") if "REPLAN_TEMPORAL_UI_URL" in os.environ else "default"
    return f"{base}/namespaces/{quote(namespace, safe='')}/workflows/{quote(workflow_id(view.run), safe='')}"


def timeline(view: WatchedRun, page: int | None, around: str | None) -> Timeline:
    every = view.attempted()
    page = page or (every.index(around) // _TRACKS + 1 if around and around in every else 1)
    ids = page_of(every, page, _TRACKS, str)
    tracks = ids.holding([Track(node=id, spans=spans) for id, spans in view.spans(ids.items).items()])
    return Timeline(**dict(tracks), now=view.working_time(), pauses=view.pauses)


def history(view: WatchedRun, page: int, routine: bool) -> Page[Line]:
    if not routine:
        return page_of(view.notable()[::-1], page, _LINES, line)
    numbers = page_of(range(view.seq, 0, -1), page, _LINES, int)
    entries = reading.between(
        view.ledger, view.run.id, min(numbers.items, default=1) - 1, max(numbers.items, default=0)
    )
    return numbers.holding(list(map(line, reversed(entries))))


def change(edit: Edit) -> Change:
    before, after = (as_yaml(definition).splitlines() for definition in (edit.before, edit.after))
    rows = [
        DiffRow(before=old, after=new)
        for _, i, j, k, m in SequenceMatcher(None, before, after).get_opcodes()
        for old, new in zip_longest(before[i:j], after[k:m])
    ]
    return Change(
        revision=edit.revision,
        cause=line(edit.entry),
        origin=edit.entry.data["origin"],
        node=edit.node,
        kind=None if not edit.node else "added" if edit.before is None else "changed" if edit.after else "dropped",
        rows=rows,
    )


def quarantined(kept: dict[str, Any]) -> Quarantined:
    return Quarantined(node=kept["node"], signature=kept["signature"], action=shortened(as_yaml(kept["action"])))
