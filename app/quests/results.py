"""A quest's input with its results beside it."""

import re
from pathlib import Path
from typing import Any

from replan import sheets
from replan.activities.ledger.store import Ledger
from replan.planner.errors import BadInput
from replan.quests.desk import Desk
from replan.quests.scan import table_of
from replan.views.words import fact_text

_TAKEN = re.compile(r"(output\.)*(state|tries|facts)")
"""The export's own columns, and the names that an answer's keys get in their place."""


def export(desk: Desk, out: Path) -> int:
    """Write it, and give the number of rows. Only a PASS or a REVIEW has an answer: one that failed is no result."""
    if not desk.is_quest:
        raise BadInput(f"run {desk.run.id} is no quest; `replan status {desk.run.id} --json` has its outputs")
    ledger: Ledger = desk.ledger
    run, items = desk.run.id, desk.items.all()
    receipts = {receipt.node: receipt for receipt in ledger.last_receipts(run)}
    accepted = {e.node: e.data["override"] for e in ledger.entries(run, kinds=["verified"]) if "override" in e.data}
    told = ledger.entries(run, kinds=["item"])
    corrected = {e.node: e.data["corrector"] for e in told if "corrector" in e.data}
    gave_up = {e.node for e in told if e.data.get("gave_up")} - corrected.keys()
    rows: list[dict[str, Any]] = []
    for item in items:
        has_answer = item.state in ("PASS", "REVIEW") and item.node not in gave_up
        packed = receipts[item.node].output if has_answer else None
        answer = {} if packed is None else desk.revealed(ledger.unpack(run, packed))
        notes = [fact_text(fact) for fact in item.last_facts()]
        if item.node in corrected and has_answer:
            notes.append(f"corrected by {corrected[item.node]}")
        if override := accepted.get(item.node):
            notes.append(
                f"accepted by {override['who']}, not by the gate" + f": {override['note']}" * bool(override["note"])
            )
        own = {"state": item.state, "tries": item.tries, "facts": "\n".join(notes)}
        given = answer if isinstance(answer, dict) else {"output": answer}
        rows.append(own | {f"output.{key}" if _TAKEN.fullmatch(key) else key: value for key, value in given.items()})
    names = dict.fromkeys(["state", "tries", *(key for row in rows for key in row if key != "facts"), "facts"])
    sheets.write(out, table_of(ledger, desk.run), [{name: row.get(name) for name in names} for row in rows])
    return len(rows)
