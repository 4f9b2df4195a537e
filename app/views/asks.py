"""What a person needs to decide on an `ask`: the question, the row, the answer, and why it came to them."""

import json
from dataclasses import replace
from itertools import islice, takewhile
from typing import Any

from replan.activities.asks.fixity import AS_AT_SCAN
from replan.activities.ledger.context import Context
from replan.activities.ledger.store import Ledger
from replan.activities.secrets import Secrets
from replan.planner.evidence import Fact
from replan.planner.plan.expressions import as_text
from replan.views.model import Asked, Cause, Escalation
from replan.views.words import one_line

_MOST_CHARS, _FIELD_CHARS, _MOST_FIELDS = 4000, 200, 20


def asked_of(ledger: Ledger, escalation: Escalation) -> Asked | None:
    """As it stood when it was escalated. None unless the action in question is an `ask` that had opened."""
    run, node = escalation.run, escalation.node
    if not node or escalation.about_requires or escalation.reason not in ("review", "exhausted"):
        return None
    entries = ledger.entries(run, node=node, kinds=("item", "executing", "attempt", "escalated"))
    opening: dict[str, Any] = {}
    number, gave_up = 0, False
    for entry in takewhile(lambda each: each.data.get("id") != escalation.id, entries):
        data = entry.data
        if "opened" in data or data.get("step") == "act":
            opening = data if "opened" in data else {}
        number = data.get("attempt", number)
        gave_up = data.get("gave_up", gave_up and "attempt" not in data)
    if not opening or not (first := ledger.receipt(run, node, opening["opened"])):
        return None
    found = ledger.run(run)
    blur = Secrets(Context.of(found).secrets, {}, found.signing_key).blur
    brief = blur(ledger.unpack(run, json.loads(first.evidence)["brief"]))
    last = None if gave_up else ledger.receipt(run, node, number)
    answer = json.dumps(blur(ledger.unpack(run, last.output)), ensure_ascii=False) if last and last.output else None
    fields = {
        _cut(key, _FIELD_CHARS): _cut(as_text(value), _FIELD_CHARS)
        for key, value in islice(brief["fields"].items(), _MOST_FIELDS)
    }
    if more := len(brief["fields"]) - len(fields):
        fields["..."] = f"and {more:,} more"
    checks = json.loads(last.evidence).get("checks", []) if last else []
    cause = "gave up" if gave_up else _cause(escalation.facts, checks)
    return Asked(_cut(brief["prompt"].strip()), fields, answer and _cut(answer), cause, opening.get("final", False))


def _cause(facts: list[Fact], checks: list[dict[str, Any]]) -> Cause:
    if any(fact.expected == AS_AT_SCAN for fact in facts):
        return "gate changed"
    if any(check["stage"] == "review" and check["verdict"] == "fail" for check in checks):
        return "review check"
    if any(check["verdict"] != "pass" for check in checks):
        return "checks"
    causes: dict[str, Cause] = {"judges": "judges", "post": "no check"}
    return causes.get(facts[0].where, "checks") if facts else "checks"


def _cut(text: str, most: int = _MOST_CHARS) -> str:
    return text if len(text) <= most else f"{text[:most]}... and {len(text) - most:,} more characters"


def explained(ledger: Ledger, escalation: Escalation) -> Escalation:
    """With what was asked. It never raises, since one escalation must not hide the others in a list."""
    try:
        return replace(escalation, asked=asked_of(ledger, escalation))
    except Exception as error:
        return unreadable(escalation, error)


def unreadable(escalation: Escalation, error: Exception) -> Escalation:
    fact = Fact("its history could not be read, so this is not all", None, f"{type(error).__name__}: {error}")
    return replace(escalation, facts=[*escalation.facts, fact])


def asked_lines(asked: Asked) -> list[str]:
    rows = [("asked", asked.prompt), *((f"  {key}", value) for key, value in asked.fields.items())]
    return [one_line(f"{name}: {text}") for name, text in (*rows, ("answer", asked.answer or "none"))]
