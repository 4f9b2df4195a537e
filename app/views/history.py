"""A run's history."""

import json
from collections.abc import Iterator

from replan.activities.ledger import reading
from replan.activities.ledger.store import Ledger
from replan.planner.errors import BadInput, nearest
from replan.planner.run.messages import CANDIDATE, PROPOSER, Entry
from replan.views.status import RunView

_ERRANDS = {PROPOSER: "sample", CANDIDATE: "vetted"}
_PART = 5000


def require_node(ledger: Ledger, run: str, node: str) -> None:
    if not ledger.entries(run, node=node or "@") and node not in (nodes := RunView(ledger, ledger.run(run)).nodes):
        raise BadInput(f"run {run} has no node '{node}'{nearest(node, nodes)}")


def in_parts(ledger: Ledger, run: str, node: str | None) -> tuple[Iterator[list[Entry]], int]:
    """The history as it stands now, to be read a part at a time, and the length of the longest id in it."""
    if node:
        entries = history(ledger, run, node)
        return iter([entries]), max((len(entry.node or "") for entry in entries), default=0)
    last, longest = reading.extent(ledger, ledger.run(run).id)
    return (reading.between(ledger, run, after, min(after + _PART, last)) for after in range(0, last, _PART)), longest


def history(ledger: Ledger, run: str, node: str | None = None) -> list[Entry]:
    """The entries in order. One that closes an attempt of `node`, or a candidate's checks, carries the evidence."""
    ledger.run(run)
    if node in _ERRANDS:
        entries = ledger.entries(run, kinds=[_ERRANDS[node]])
    elif not (entries := ledger.entries(run, node=node)) and node:
        require_node(ledger, run, node)
    if not node or node == PROPOSER:
        return entries
    evidence = {receipt.number: receipt.evidence for receipt in ledger.receipts(run, node)}
    closing = ("vetted",) if node == CANDIDATE else ("verified", "attempt", "undo")
    for entry in entries:
        if entry.kind in closing and entry.data.get("attempt") in evidence:
            entry.data["evidence"] = json.loads(evidence[entry.data["attempt"]])
            entry.data["evidence"].pop("brief", None)
        elif entry.kind == "candidate" and (vet := ledger.receipt(run, CANDIDATE, entry.data.get("vet", 0))):
            entry.data["evidence"] = json.loads(vet.evidence)
    return entries
