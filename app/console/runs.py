"""A run as a whole: its standing, budgets, timeline, revisions and quarantine."""

import os
from dataclasses import asdict
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any
from urllib.parse import quote

from replan.console.cases import can_undo, case
from replan.console.models import Allowance, Change, DiffRow, Quarantined, Run, RunRow, Timeline, Track, page_of
from replan.console.nodes import label, tally
from replan.console.texts import as_yaml, line, shortened
from replan.planner.run.messages import DONE_WHEN
from replan.views.funnel import cost_texts
from replan.views.model import RunSummary
from replan.views.watched import Edit, WatchedRun
from replan.workflows.embedded.server import ui_url
from replan.workflows.payloads import workflow_id

_MOST_WAITING, _TRACKS = 6, 30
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


def overview(view: WatchedRun) -> Run:
    summary = view.summary()
    spent = asdict(view.spent) | {"deadline": summary.seconds}
    waiting = dict.fromkeys(each.node for each in summary.escalations if each.node and each.node in view.nodes)
    return Run(
        **dict(row(summary)),
        seq=view.seq,
        workspace=view.context.workspace,
        tally=tally(node for id, node in view.nodes.items() if id != DONE_WHEN),
        done_when=label(view.nodes[DONE_WHEN]) if DONE_WHEN in view.nodes else None,
        waiting=list(waiting)[:_MOST_WAITING],
        cases=[case(view, each) for each in summary.escalations if each.node not in view.nodes],
        revisions=view.revisions,
        budgets=[
            Allowance(name=name, spent=spent.get(name) or 0, ceiling=ceiling, per=_PER.get(name))
            for name, ceiling in view.budget.model_dump(exclude={"samples"}).items()  # Samples are not used up.
        ],
        cost=cost_texts(view.spent),
        quarantined=len(view.quarantine),
        can_undo=can_undo(view),
        temporal_url=_temporal_url(view),
    )


def _temporal_url(view: WatchedRun) -> str | None:
    base = ui_url(view.ledger.home)
    if not base or not base.startswith(("http://", "https://")):
        return None
    namespace = os.environ.get("TEMPORAL_NAMESPACE", "default") if "REPLAN_TEMPORAL_UI_URL" in os.environ else "default"
    return f"{base}/namespaces/{quote(namespace, safe='')}/workflows/{quote(workflow_id(view.run), safe='')}"


def timeline(view: WatchedRun, page: int) -> Timeline:
    tracks = page_of(list(view.spans), page, _TRACKS, lambda id: Track(node=id, spans=view.spans[id]))
    return Timeline(**dict(tracks), now=view.working_time(), pauses=view.pauses)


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
