"""Making a quest: an ordinary run whose list of items is already in the ledger."""

import json
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypedDict, Unpack

from pydantic_core import to_json

from replan import sheets
from replan.activities.ledger import tables
from replan.activities.ledger.context import Context
from replan.activities.ledger.items import Items
from replan.activities.ledger.store import Ledger, Receipt, digest_of
from replan.activities.secrets import Secrets
from replan.client.create import create
from replan.planner import limits
from replan.planner.errors import BadInput
from replan.planner.plan import expressions
from replan.planner.plan.model import Plan
from replan.planner.run.messages import Outcome, child_id
from replan.quests.desk import GROUP, Desk
from replan.quests.gate import Gate, read_gate
from replan.quests.model import Tally


class Reading(TypedDict, total=False):
    """How to read the items. Most files need none of these."""

    sheet: str | None
    cols: Sequence[str]
    glob: str | None
    header: int | None
    separator: str | None
    encoding: str | None


def scan(
    ledger: Ledger, source: Path, gate_file: Path, id: str | None, workspace: Path | None, **reading: Unpack[Reading]
) -> tuple[tables.Run, list[str]]:
    """The run, and what the user should know of its items and gate. The same scan again joins the same run."""
    gate, folder = read_gate(gate_file), gate_file.absolute().parent
    table = sheets.read(source, wanted=(wanted := gate.columns()), **reading)
    items, workspace = table.items(wanted), workspace or folder
    if len(items) >= limits.NODES:
        raise BadInput(f"a quest is limited to {limits.NODES - 1:,} items")
    _try_prompts(gate, items)
    listed, kept = to_json(items), to_json(vars(table))
    Secrets(gate.secrets, os.environ, "").refuse_in(kept.decode(), str(source))
    digests = {"items": digest_of(listed), "table": digest_of(kept)}
    plan = gate.plan(digests, hide=tuple(table.hidden(wanted)), fixed=gate.fixed(workspace, folder))
    plan = plan.model_copy(update={"goal": plan.goal or f"A quest over {source.absolute().name}"})
    notes = [*table.notes, *_confinement(ledger, plan, gate_file, workspace)]
    with ledger.transaction():
        is_new = id is None or ledger.key_of(id) is None
        try:
            run = create(ledger, plan, id, workspace, folder).run
        except BadInput:
            if is_new:
                raise
            raise BadInput(f"{id} exists with other items or another gate; give this quest a new id") from None
        if not ledger.receipt(run.id, GROUP, 1):  # The same scan may have run at the same time.
            ledger.put(run.id, kept)
            outcome = to_json(Outcome("expanded", None, time.time(), items=len(items))).decode()
            ledger.save(Receipt(run.id, GROUP, 1, "finished", outcome=outcome, output=ledger.pack(run.id, listed)))
            Items(ledger, run.id).expect([child_id(GROUP, index) for index in range(len(items))])
    return run, notes


def _confinement(ledger: Ledger, plan: Plan, gate_file: Path, workspace: Path) -> list[str]:
    """A gate cannot be changed later, so one that gets the sandbox unasked is refused if it would not work there."""
    node = plan.nodes[GROUP]
    if not node.ask or node.ask.sandbox is not None:
        return []
    from replan.activities.asks.confinement import foreseen
    from replan.activities.sandbox.bubblewrap import Unavailable, probe

    rule = "a check is given the submission, so the checks run in the sandbox"
    lacks = [fact.actual for fact in foreseen(node, plan.sandbox, workspace, [str(gate_file.parent)], os.environ)]
    if isinstance(found := probe(ledger.home), Unavailable):
        lacks = [f"none can start: {found.why}. Set `sandbox: false` in the gate if no check runs what is submitted"]
    if lacks:
        raise BadInput("\n  ".join([f"{gate_file}: {rule}, but", *lacks]))
    return [f"{rule}, with no network and no files outside the workspace; the gate's `sandbox` changes that"]


async def open_items(desk: Desk) -> Tally:
    """Wait until the engine has written each item's brief."""
    await desk.until(lambda: not desk.items.outlook()[1] or desk.ledger.standing(desk.run.id) not in (None, "running"))
    if (tally := desk.status()).cancelled:
        raise BadInput(desk.cancellation())
    return tally


def table_of(ledger: Ledger, run: tables.Run) -> sheets.Table:
    """The input as it was at scan."""
    return sheets.Table(**json.loads(ledger.get(run.id, Context.of(run).inputs["quest"]["table"])))


def _try_prompts(gate: Gate, items: list[Any]) -> None:
    """An item whose prompt cannot be written would be found only when its turn came."""
    known: dict[Any, Any] = {"inputs": gate.inputs, "secrets": dict.fromkeys(gate.secrets, "")}
    for index, item in enumerate(items):
        known["item"] = item
        try:
            expressions.render([gate.prompt, gate.example], lambda path: known[path[0]])
        except expressions.ExpressionError as error:
            raise BadInput(
                f"the prompt of item {index}, {expressions.as_text(item)[:200]}, cannot be written: {error}"
            ) from None
