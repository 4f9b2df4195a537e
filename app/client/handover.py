"""Whether a run goes to the shared workers, and refusing one that needs workers that are not there."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from replan.activities.ledger import signing, tables
from replan.activities.ledger.context import Context
from replan.activities.ledger.roster import DEFAULT_QUEUE, Roster
from replan.activities.ledger.store import Ledger
from replan.activities.processes.calls import Functions, is_importable
from replan.planner.errors import BadInput
from replan.workflows.settings import pool_of

_CHOICES = {"auto": None, "always": True, "never": False}
_SAME = "with the same ledger, Temporal namespace and signing key as this command"


@dataclass(frozen=True)
class Handover:
    pool: str | None = None
    on_workers: bool = False
    any_workers: bool = False


def decide(ledger: Ledger, plan: dict[str, Any], functions: Functions, workers: bool | None) -> Handover:
    """For a new run of this plan, as it is stored."""
    if workers is None:
        if (setting := os.environ.get("REPLAN_WORKERS") or "auto") not in _CHOICES:
            raise BadInput(f"REPLAN_WORKERS is '{setting}', and must be auto, always or never")
        workers = _CHOICES[setting]
    served = Roster(ledger, pool := pool_of(ledger)).queues()
    bound = [name for name in functions if not is_importable(name)]
    if workers and bound:
        raise BadInput("workers cannot have this run: it uses functions or a proposer that cannot be imported")
    if workers and DEFAULT_QUEUE not in served:
        raise BadInput(f"no worker serves the default queue; start `replan worker` {_SAME}")
    for id, node in _queued(plan):
        if (queue := node["queue"]) not in served:
            raise BadInput(f"no worker serves the queue of node '{id}'; start `replan worker --queue {queue}` {_SAME}")
        if any(json.dumps(name) in json.dumps(node) for name in bound):
            raise BadInput(f"node '{id}' has a `queue`, and a worker cannot import its function")
    return Handover(pool, DEFAULT_QUEUE in served and not functions if workers is None else workers, bool(served))


def _queued(holder: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """The nodes that name a queue, those of alternatives included."""
    for id, node in holder.get("nodes", {}).items():
        if node.get("queue"):
            yield id, node
        yield from _queued(node)
    for bridge in holder.get("alternatives", ()):
        yield from _queued(bridge)


def require_workers(ledger: Ledger, run: tables.Run) -> None:
    """Refuse to wait for workers that are not there, or that this process cannot talk to."""
    signing.key_of(run)
    if not Roster(ledger, Context.of(run).pool).members():
        raise BadInput(f"run {run.id} belongs to the workers, and none is up; start `replan worker` as they were")
