"""Creating a run, or finding the one that a repeated command means."""

import json
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from replan.activities.attempts.bench import PROPOSER_OBJECT
from replan.activities.ledger import restores, signing, tables
from replan.activities.ledger.context import Context
from replan.activities.ledger.store import Ledger, digest_of
from replan.activities.processes.calls import Functions, is_importable
from replan.activities.secrets import Secrets
from replan.activities.workspace import mark_of
from replan.client import handover, neighbours, variables
from replan.client.functions import FunctionNames
from replan.client.proposers import ProposerChoice
from replan.planner.errors import BadInput, PlanError, Problem
from replan.planner.plan.expressions import ExpressionError, render_text
from replan.planner.plan.model import Plan

_ID = re.compile(r"\w[\w.:+-]{0,127}")


@dataclass(frozen=True)
class Created:
    run: tables.Run
    functions: Functions


def create(
    ledger: Ledger,
    plan: Plan,
    id: str | None,
    workspace: Path,
    modules: Path | None = None,
    *,
    file: Path | None = None,
    choice: ProposerChoice | None = None,
    workers: bool | None = None,
) -> Created:
    """Store a checked plan as a run. `modules` is the folder of its file, if it has one.

    `workers` says whether shared workers are to have it. By default they do if any serves the default queue.
    """
    if id is not None and not _ID.fullmatch(id):
        raise BadInput(f"'{id}' cannot be a run's id; use up to 128 letters, digits and _ . : + -")
    if not workspace.is_dir():
        raise BadInput(f"the workspace {workspace} is not a folder")
    choice = choice or ProposerChoice()
    proposer, names = choice.settings(plan), FunctionNames()
    secret_values = Secrets(plan.secrets, os.environ, "")
    written = plan.model_dump(mode="json", exclude_unset=True, fallback=names)
    if problems := [*_threadbound(plan), *_unusable_targets(plan, secret_values.values)]:
        raise PlanError(problems)
    content = json.dumps(written, ensure_ascii=False, separators=(",", ":"))
    secret_values.refuse_in(content + json.dumps(proposer), "the plan, an input or an option")
    functions = names.functions | ({} if choice.object is None else {PROPOSER_OBJECT: choice.object})
    folders = [str(folder.resolve()) for folder in (modules, workspace) if folder]
    hands = handover.Handover()
    is_new = not (id and ledger.key_of(id))
    if is_new and not ledger.is_scratch:
        hands = handover.decide(ledger, written, functions, workers)
    context = Context(
        workspace=str(workspace.resolve()),
        inputs=plan.inputs,
        secrets=list(plan.secrets),
        import_path=list(dict.fromkeys([*names.folders, *folders])),
        spellings=plan.spellings,
        secrets_set=list(secret_values.values),
        plan_file=str(file.parent.resolve() / file.name) if file else None,
        tools=written.get("tools", {}),
        notify=list(plan.notify),
        proposer=proposer,
        needs_program=not all(map(is_importable, names.functions)),
        pool=hands.pool,
        on_workers=hands.on_workers,
        workspace_mark=mark_of(workspace, tag=hands.any_workers),
        ledger_mark=restores.mark_of(ledger),
        signed_with=signing.fingerprint(),
        variables=variables.marks(name for name in variables.named_in(content) if name not in plan.secrets),
    )
    if is_new:
        neighbours.require_no_agent_near(ledger, plan, context)
    key = secrets.token_hex(8)
    id = id or f"{time.strftime('%Y%m%d-%H%M%S')}-{key[:4]}"
    wanted = tables.Run(
        id=id,
        key=key,
        signing_key=secrets.token_hex(32),
        goal=plan.goal.replace("\0", "\ufffd"),  # PostgreSQL stores no NUL.
        plan=digest_of(content.encode()),
        context=json.dumps(asdict(context)),
        created=time.time(),
    )
    folder = ledger.make_folder(key, visiting=False)
    with ledger.transaction():  # Apart, `gc` of an earlier run with this id could take the plan in between.
        if (run := ledger.add_run(wanted)).key == key:
            ledger.put(id, content.encode())
    if run.key != key:
        shutil.rmtree(folder.path)
        _require_same(ledger, run, written, context)
    return Created(run, functions)


def _threadbound(plan: Plan) -> Iterator[Problem]:
    """A function object runs in a thread of its program, and a thread has no folder or variables of its own."""
    for id, node in plan.nodes.items():
        for key in ("env", "cwd") if node.env or node.cwd or node.fallbacks else ():
            if any(callable(each.call) and getattr(each, key) for each in (node, *node.fallbacks)):
                why = 'needs a process of its own; name the function as call="module:function"'
                yield Problem(("nodes", id, key), f"`{key}` {why}")


def _unusable_targets(plan: Plan, secret_values: dict[str, str]) -> Iterator[Problem]:
    """Better to learn now than on the night when nobody is told."""
    for index, target in enumerate(plan.notify):
        from replan.activities.notify import refusal

        try:
            why = refusal(render_text(target, lambda path: plan.inputs if path[0] == "inputs" else secret_values))
        except ExpressionError as error:
            why = str(error)
        if why:
            yield Problem(("notify", index), why)


def _require_same(ledger: Ledger, run: tables.Run, written: object, context: Context) -> None:
    earlier = Context.of(run)
    if earlier.inputs != context.inputs:
        other = "other inputs"
    elif json.loads(ledger.get(run.id, run.plan)) != written:
        other = "another plan"
    elif context.proposer is not None and earlier.proposer != context.proposer:
        other = "another proposer, or none"
    elif earlier.workspace != context.workspace:
        other = f"another workspace, {earlier.workspace}"
    else:
        return
    raise BadInput(f"run {run.id} exists with {other}; give this one a new id, or use `replan resume {run.id}`")
