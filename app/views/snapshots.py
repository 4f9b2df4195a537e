"""A large run's view as it stood at one entry, so that the next reader need not fold the history from its start.

It is only a cache: one that is missing, damaged or ahead of the ledger is ignored.
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from replan.views.model import Escalation, NodeStatus, Spent

ENTRIES = 20_000
"""How many entries are worth one."""
_NAME = "view-1.json"
"""Change it when a view comes to mean something else."""


@dataclass
class Snapshot:
    """Each field is the view's of that name."""

    seq: int
    status: str
    stopping: bool
    started: float | None
    changed: float
    escalations: dict[str, Escalation]
    nodes: dict[str, NodeStatus]
    spent: Spent
    quarantine: list[dict[str, Any]]
    first_size: int
    touched: int


@cache
def _adapter() -> TypeAdapter[Snapshot]:
    return TypeAdapter(Snapshot)


def load(folder: Path) -> Snapshot | None:
    with suppress(OSError, ValueError):
        content = (folder / _NAME).read_bytes()
        return _adapter().validate_json(content)
    return None


def store(folder: Path, snapshot: Snapshot) -> None:
    unfinished = folder / f"{_NAME}.{os.getpid()}.{id(snapshot)}"
    with suppress(OSError):
        try:
            unused = {"nodes": {"__all__": {"output", "evidence"}}}
            unfinished.write_bytes(_adapter().dump_json(snapshot, exclude_defaults=True, exclude=unused))
            unfinished.replace(folder / _NAME)
        finally:
            unfinished.unlink(missing_ok=True)
