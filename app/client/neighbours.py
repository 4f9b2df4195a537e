"""Keeping an outside agent's plans apart from the operator's runs.

The sandbox reads the whole workspace, and lets in a new module that another run would import outside it.
"""

from collections.abc import Iterator
from pathlib import Path

from replan.activities.ledger import reading, tables
from replan.activities.ledger.context import Context
from replan.activities.ledger.store import Ledger
from replan.activities.sandbox.files import real, within
from replan.planner.errors import BadInput
from replan.planner.plan.model import Plan
from replan.planner.scrutiny.scripts import mentioned, named_files

PROPOSED = "proposed:"
"""Begins the id of each untrusted run, so that an agent can neither take nor join an id of the operator's."""


def agents_runs(ledger: Ledger) -> Iterator[tables.Run]:
    """Those that have not ended."""
    return reading.runs_named(ledger, [id for id, ended in reading.run_ids(ledger, PROPOSED).items() if not ended])


def require_no_agent_near(ledger: Ledger, plan: Plan, context: Context) -> None:
    """A gate or a sealed check means nothing while an agent's plan can read and change its files."""
    for run in agents_runs(ledger):
        workspace = Path(Context.of(run).workspace)
        guarded = any(node.asks or node.sealed for node in plan.nodes.values())
        if guarded and (_overlaps(context, workspace) or _reaches(set(_named(plan, context)), context, workspace)):
            raise BadInput(
                f"an agent's plan works in {workspace}, where it could read or change this run's checks; "
                f"use another folder, or end it with `replan cancel {run.id}`"
            )


class Neighbours:
    """The operator's runs, as seen from an agent's workspace. Each plan is read once."""

    def __init__(self, ledger: Ledger, workspace: Path) -> None:
        self._ledger, self._workspace = ledger, workspace
        self._sealed = reading.PlansWith(ledger, "sealed")
        self._names: dict[str, set[str]] = {}

    def dependent(self) -> str | None:
        """A run that depends on files in the workspace, if one does."""
        sealed, runs = self._sealed.runs(), reading.run_ids(self._ledger)
        ids = [id for id, ended in runs.items() if not id.startswith(PROPOSED) and (id in sealed or not ended)]
        return next((run.id for run in reading.runs_named(self._ledger, ids) if self._depends(run)), None)

    def _depends(self, run: tables.Run) -> bool:
        if _overlaps(context := Context.of(run), self._workspace):
            return True
        if run.key not in self._names:
            self._names[run.key] = set(_named(Plan.model_validate_json(self._ledger.get(run.id, run.plan)), context))
        return _reaches(self._names[run.key], context, self._workspace)


def _overlaps(context: Context, workspace: Path) -> bool:
    folders = [real(folder) for folder in {context.workspace, *context.import_path}]
    return within(workspace, folders) or any(within(folder, [workspace]) for folder in folders)


def _reaches(named: set[str], context: Context, workspace: Path) -> bool:
    return any(within(real(Path(context.workspace, path)), [workspace]) for path in named if "\0" not in path)


def _named(plan: Plan, context: Context) -> Iterator[str]:
    """The files that a run names, as far as its words tell. They may lie outside its own workspace."""
    if proposer := context.proposer:
        yield from (path for path, _ in named_files(proposer.get("command", ""), proposer.get("cwd", "")))
    checks = [*plan.requires, *plan.done_when]
    for node in plan.nodes.values():
        checks += (*node.pre, *node.post, *node.sealed, *node.review, *node.happened)
        yield from node.ask.fixed if node.ask else ()
        for action in filter(None, (node, *node.fallbacks, node.undo)):
            yield action.cwd or ""
            yield from (path for path, _ in named_files(action.run or "", action.cwd or ""))
    for check in checks:
        yield from mentioned(check)
