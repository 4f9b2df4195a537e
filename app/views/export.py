"""A run's searches as records for training or analysis, one at a time."""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, TextIO

from replan.activities.ledger.store import Ledger
from replan.activities.secrets import Secrets
from replan.planner.errors import BadInput
from replan.planner.run.messages import split_id
from replan.views.history import require_node
from replan.views.searches import Candidate, Search, checked, drawn, searches, searching_nodes

Record = dict[str, Any]


def records(ledger: Ledger, run: str, node: str | None = None) -> Iterator[Record]:
    """Node by node. A bad name is refused at the call, before anything is read or written."""
    found = ledger.run(run)
    nodes = [each for each in searching_nodes(ledger, run) if node in (None, each, split_id(each)[0])]
    if node is not None and not nodes:
        require_node(ledger, run, node)
    context = json.loads(found.context)
    # The values were masked when they were stored. The tags go too, since whoever has one can ask for the value.
    blur = Secrets(context["secrets"], {}, found.signing_key).blur
    proposer = (context.get("proposer") or {}).get("model")
    return (blur(_record(ledger, run, each, proposer)) for id in nodes for each in searches(ledger, run, id))


def write(lines: Iterable[Record], file: TextIO) -> int:
    count = 0
    for count, record in enumerate(lines, 1):  # noqa: B007
        file.write(json.dumps(record, separators=(",", ":")) + "\n")
    return count


def save(lines: Iterable[Record], path: str | os.PathLike[str]) -> int:
    try:
        with Path(path).open("w") as file:
            return write(lines, file)
    except OSError as error:
        raise BadInput(f"{path} cannot be written: {error.strerror}") from None


def _record(ledger: Ledger, run: str, search: Search, proposer: str | None) -> Record:
    shared: Record | None = None
    candidates = []
    for each in search.candidates.values():
        candidate = _candidate(ledger, run, each, proposer)
        request = candidate["request"]
        shared = request if shared is None else shared
        # One copy of a context serves them all.
        candidate["request"] = {key: shared[key] if shared.get(key, ()) == it else it for key, it in request.items()}
        candidates.append(candidate)
    requests = [each["request"] for each in candidates]
    common = {key: it for key, it in (shared or {}).items() if all(each.get(key, ()) is it for each in requests)}
    for candidate in candidates:
        candidate["request"] = {key: it for key, it in candidate["request"].items() if key not in common}
    discarded = (drawn(ledger, run, number) for number in search.discarded)
    told = {key: it for key, it in asdict(search).items() if key not in ("id", "candidates", "discarded", "escalation")}
    return {
        "run": run,
        "search": search.id,
        **told,
        "request": common,
        "candidates": candidates,
        "discarded": [{"reply": each.reply, "flaw": each.flaw} for each in discarded],
    }


def _candidate(ledger: Ledger, run: str, candidate: Candidate, proposer: str | None) -> Record:
    draw, (checks, notes) = drawn(ledger, run, candidate.draw), checked(ledger, run, candidate)
    judges = (drawn(ledger, run, number) for number in candidate.judged)
    settings = draw.request.get("settings", {}) | {"max_tokens": draw.request.get("max_tokens")}
    return {key: it for key, it in asdict(candidate).items() if key != "judged"} | {
        "proposer": draw.proposer or proposer,
        "settings": settings,
        "request": draw.request,
        "reply": draw.reply,
        "flaw": draw.flaw,
        "changes": draw.changes,
        "checks": list(map(asdict, checks)),
        "notes": notes,
        "judges": [
            {"proposer": each.proposer, "questions": each.request.get("questions"), "reply": each.reply}
            for each in judges
        ],
    }
