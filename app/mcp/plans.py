"""Taking in an agent's plan. Unless plans are trusted, it runs in the sandbox, and out of every other run's way."""

import json
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from replan.activities.ledger import tables
from replan.activities.ledger.context import Context
from replan.activities.ledger.store import Ledger
from replan.activities.sandbox.files import real, within
from replan.activities.sandbox.policy import check_environment
from replan.client.create import create
from replan.mcp.settings import Settings
from replan.planner.errors import BadInput, PlanError, Problem
from replan.planner.plan.load import load_plan
from replan.planner.plan.model import Plan
from replan.planner.scrutiny import untrusted
from replan.planner.scrutiny.scripts import mentioned, named_files

PROPOSED = "proposed:"
"""Begins the id of each untrusted run, so that an agent can neither take nor join an id of the operator's."""
_ELSEWHERE = "the operator must give the server a --workspace of its own"


def admit(ledger: Ledger, settings: Settings, sent: str | dict[str, Any]) -> Plan:
    """The plan as it would run. Raises PlanError."""
    plan = load_plan(sent if isinstance(sent, str) else json.dumps(sent), "plan")
    if settings.trusts_plans:
        return plan
    if problems := [*untrusted.overreach(plan), *_loader_variables(plan), *_shared_workspace(ledger, settings)]:
        raise PlanError(problems)
    return untrusted.as_proposed(plan, has_proposer=settings.has_proposer)


def create_run(ledger: Ledger, settings: Settings, sent: str | dict[str, Any], id: str | None) -> tables.Run:
    plan = admit(ledger, settings, sent)
    if not settings.trusts_plans:
        id = PROPOSED + (id or secrets.token_hex(4)).removeprefix(PROPOSED)
    taken = id and ledger.key_of(id)
    try:
        return create(ledger, plan, id, settings.workspace, choice=settings.choice).run
    except BadInput:
        if taken:  # The cause may name another workspace.
            raise BadInput(f"run {id} exists, and differs from this one; give another id") from None
        raise


def _loader_variables(plan: Plan) -> Iterator[Problem]:
    """The sandbox would refuse them too, but only when the node's turn came."""
    for id, node in plan.nodes.items():
        for name, value in (node.env or {}).items():
            try:
                check_environment({name: value})
            except BadInput:
                yield untrusted.refusal(("nodes", id, "env", name), f"`{name}`")


def _shared_workspace(ledger: Ledger, settings: Settings) -> Iterator[Problem]:
    """The sandbox reads the whole workspace, and lets in a new module that another run would import outside it."""
    workspace = settings.workspace
    if within(real(Path.home()), [workspace]):
        yield Problem((), f"the workspace holds the user's home folder; {_ELSEWHERE}")
    for run in ledger.runs():
        if not run.id.startswith(PROPOSED) and _depends_on(ledger, run, workspace):
            why = f"run {run.id} depends on files that a plan here could read or change"
            yield Problem((), f"{why}; {_ELSEWHERE}, or --trust-plans")
            return


def _depends_on(ledger: Ledger, run: tables.Run, workspace: Path) -> bool:
    stored = ledger.get(run.id, run.plan)
    if ledger.standing(run.id) in ("verified", "aborted") and b'"sealed":' not in stored:
        return False
    context = Context.of(run)
    folders = [real(folder) for folder in (context.workspace, *context.import_path)]
    if within(workspace, folders) or any(within(folder, [workspace]) for folder in folders):
        return True
    named = set(_named(Plan.model_validate_json(stored), context))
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
