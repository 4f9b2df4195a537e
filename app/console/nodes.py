"""A run's nodes: as rows of a table, as pages of a graph, and one in full."""

import json

from replan.activities.ledger import reading
from replan.activities.ledger.store import Receipt, is_digest
from replan.activities.processes.commands import tail
from replan.console.cases import case
from replan.console.models import Box, CheckResult, Evidence, Excerpt, Log, Logs, Node, NodeRow, Page, page_of
from replan.console.texts import ACTION_KEYS, action_text, as_yaml, fact_texts, line, shortened
from replan.planner.errors import BadInput, nearest
from replan.planner.run.messages import split_id
from replan.views.history import history
from replan.views.logs import log_files
from replan.views.model import NodeStatus
from replan.views.watched import WatchedRun, label
from replan.views.words import Teller, fact_text, sentence

EXCERPT_BYTES = 64 * 1024
_ROWS, _MOST_HISTORY, _MOST_NAMED = 100, 100, 20


def _waiting(view: WatchedRun) -> set[str]:
    return {id for each in view.escalations.values() if each.node for id in (each.node, split_id(each.node)[0])}


def _row(view: WatchedRun, id: str, waiting: set[str]) -> NodeRow:
    node = view.nodes[id]
    return NodeRow(
        id=id,
        goal=view.nodes[split_id(id)[0]].goal,
        label=label(node),
        attempts=node.attempts,
        origin=node.origin,
        waits=id in waiting,
        problem=fact_text(node.facts[0]) if node.facts and not node.override else None,
        items=None if node.items is None else view.tally(id),
    )


def rows(view: WatchedRun, page: int, wanted: str | None, search: str) -> Page[NodeRow]:
    waiting, search = _waiting(view), search.casefold()
    ids = [id for id, node in view.nodes.items() if label(node) == wanted] if wanted else list(view.nodes)
    if search:
        ids = [id for id in ids if search in id.casefold() or search in view.nodes[id].goal.casefold()]
    return page_of(ids, page, _ROWS, lambda id: _row(view, id, waiting))


def boxes(view: WatchedRun, page: int | None, around: str | None, near: bool) -> Page[Box]:
    """Without `page`, the one that holds `around`, or else the node that most deserves a look."""
    shape, waiting = view.shape, _waiting(view)
    focus = split_id(around)[0] if around and around in view.nodes else None
    if page is None:
        wanted = focus or _most_urgent(view, waiting)
        page = next((number for number, ids in enumerate(shape.pages, 1) if wanted in ids), 1)
    page = min(page, len(shape.pages))
    shown = dict.fromkeys(shape.near(focus) if near and focus and len(shape.pages) > 1 else shape.pages[page - 1])
    items = [
        Box(
            **dict(_row(view, id, waiting)),
            needs=[need for need in dict.fromkeys(shape.needs[id]) if need in shown],
            elsewhere=len({*shape.needs[id], *shape.after[id]} - shown.keys()),
        )
        for id in shown
    ]
    return Page(items=items, page=page, pages=len(shape.pages), total=len(shape.needs))


def _most_urgent(view: WatchedRun, waiting: set[str]) -> str | None:
    def calm(id: str) -> tuple[bool, ...]:
        state = view.nodes[id].state
        return state != "failed", state != "executing", state == "verified"

    ids = [id for page in view.shape.pages for id in page]
    return min([id for id in ids if id in waiting] or ids, key=calm, default=None)


def _known(view: WatchedRun, id: str) -> NodeStatus:
    if id not in view.nodes:
        raise BadInput(f"run {view.run.id} has no node '{id}'{nearest(id, view.nodes)}")
    return view.nodes[id]


def _has_history(view: WatchedRun, id: str) -> bool:
    """For a node that has none, `history` would fold the whole run again to tell it from a misspelling."""
    return bool(view.ledger.entries(view.run.id, node=id))


def in_full(view: WatchedRun, id: str) -> Node:
    node, written = _known(view, id), view.definition(id)
    entries = history(view.ledger, view.run.id, id) if _has_history(view, id) else []
    entries = [entry for entry in filter(None, map(Teller(), entries)) if entry.kind not in ("pending", "ready")]
    shown_apart = ACTION_KEYS | {"goal", "needs", "pre", "post"}
    settings = {key: value for key, value in written.items() if key not in shown_apart}
    if isinstance(items := settings.get("for_each"), list) and len(items) > _MOST_NAMED:
        settings["for_each"] = [*items[:_MOST_NAMED], f"... and {len(items) - _MOST_NAMED:,} more"]
    receipt = _last_finished(view, id)
    return Node(
        **dict(_row(view, id, _waiting(view))),
        pre=shortened(as_yaml(written.get("pre"))),
        action=action_text(written),
        repairs=[sentence(entry) for entry in entries if entry.kind == "repair"][-_MOST_HISTORY:],
        post=shortened(as_yaml(written.get("post"))),
        settings=shortened(as_yaml(settings)),
        evidence=_evidence(receipt) if receipt else None,
        state=node.state,
        override=node.override,
        needs=node.needs[:_MOST_NAMED],
        needs_total=len(node.needs),
        facts=fact_texts(node.facts),
        history=list(map(line, entries[-_MOST_HISTORY:])),
        history_earlier=len(entries[:-_MOST_HISTORY]),
        cases=[case(view, each) for each in view.escalations.values() if each.node == id],
    )


def _last_finished(view: WatchedRun, id: str) -> Receipt | None:
    node = view.nodes[id]
    if node.items is not None and node.state != "verified":
        return None  # Its receipt holds the list of items, and no result.
    return next((each for each in view.ledger.receipts(view.run.id, id) if each.stage == "finished"), None)


def _evidence(receipt: Receipt) -> Evidence:
    kept, large = json.loads(receipt.evidence), is_digest(receipt.output or "")
    output = None if large or receipt.output is None else json.loads(receipt.output)
    return Evidence(
        attempt=receipt.number,
        checks=[CheckResult(stage=c["stage"], check=c["check"], verdict=c["verdict"]) for c in kept.get("checks", ())],
        digests=kept.get("digests", {}),
        notes=kept.get("notes", []),
        output=output
        if output is None or isinstance(output, str)
        else json.dumps(output, indent=2, ensure_ascii=False),
        large_output=large,
    )


def output(view: WatchedRun, id: str) -> Excerpt:
    _known(view, id)
    receipt = _last_finished(view, id)
    packed = (receipt.output if receipt else None) or "null"
    start, size = reading.head(view.ledger, view.run.id, packed, EXCERPT_BYTES)
    return Excerpt(text=start.decode(errors="ignore"), bytes=size, cut=size > EXCERPT_BYTES)


def logs(view: WatchedRun, id: str, attempt: int | None) -> Logs:
    _known(view, id)
    files = log_files(view.ledger, view.run.id, id) if _has_history(view, id) else []
    attempts = sorted({file.attempt for file in files})
    attempt = attempt or max(attempts, default=None)
    sizes = ((file, file.path.stat().st_size) for file in files if file.attempt == attempt)
    found = [
        Log(source=f.source, stream=f.stream, text=tail(f.path, EXCERPT_BYTES), bytes=size, cut=size > EXCERPT_BYTES)
        for f, size in sizes
    ]
    return Logs(attempt=attempt, attempts=attempts, logs=found)
