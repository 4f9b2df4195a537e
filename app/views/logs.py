"""Finding what a node's attempts printed."""

import uuid
from dataclasses import dataclass
from pathlib import Path

from replan.activities.ledger import tables
from replan.activities.ledger.store import Ledger
from replan.planner.errors import BadInput
from replan.views.history import history


@dataclass(frozen=True)
class LogFile:
    attempt: int
    source: str
    """action or check."""
    stream: str
    path: Path


def log_files(ledger: Ledger, run: str, node: str, attempt: int | None = None) -> list[LogFile]:
    """In the order they were written. They may be of any size, so they are named and not read."""
    own = (entry for entry in history(ledger, run, node) if entry.kind not in ("sample", "vetted"))
    numbers = {entry.data.get("attempt") for entry in own} - {None}
    numbers |= {receipt.number for receipt in ledger.receipts(run, node)}
    if attempt is not None and attempt not in numbers:
        raise BadInput(f"node '{node}' has no attempt {attempt}")
    home, files = ledger.home.run(ledger.run(run).key), []
    for number in [attempt] if attempt else sorted(n for n in numbers if n):
        action = home.attempt(node, number)
        if not any(action.glob("std*")) and not any(action.glob("check-*")):
            action = _fetched(ledger, ledger.run(run), node, number) or action
        steps = [action, *sorted(action.glob("step-*"))]  # A rehearsal has several.
        for folder in (each for step in steps for each in (step, *sorted(step.glob("check-*")))):
            source = "action" if folder in steps else "check"
            files += [LogFile(number, source, name, folder / name) for name in ("stdout", "stderr")]
    return [file for file in files if file.path.exists()]


def _fetched(ledger: Ledger, run: tables.Run, node: str, number: int) -> Path | None:
    """A folder with what the ledger keeps of an attempt that ran in another home."""
    if not (kept := ledger.logs(run.id, node, number)):
        return None
    folder = ledger.make_folder(run.key).attempt(node, number) / "fetched"
    for name, content in kept.items():
        if not (path := folder / name).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            (part := folder / uuid.uuid4().hex).write_bytes(content)
            part.rename(path)
    return folder
