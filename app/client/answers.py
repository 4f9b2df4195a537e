"""Putting a person's answer together, and refusing at once what the ledger already shows to be wrong."""

import getpass
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic_core import to_json

from replan.activities.secrets import Secrets
from replan.planner.errors import BadInput
from replan.planner.plan.load import build
from replan.planner.plan.model import Bridge, Budget
from replan.planner.run.messages import Answer, Choice
from replan.views.summary import Outline


def make_answer(
    escalation: str | None,
    *,
    retry: bool = False,
    run: str | None = None,
    bridge: Bridge | None = None,
    accept: bool = False,
    approve: bool = False,
    reject: bool = False,
    budget: Mapping[str, Any] | None = None,
    abort: bool = False,
    note: str | None = None,
    undo: bool = False,
) -> Answer:
    given: dict[Choice, bool] = {
        "retry": retry,
        "run": run is not None,
        "bridge": bridge is not None,
        "accept": accept,
        "approve": approve,
        "reject": reject,
        "budget": bool(budget),
        "abort": abort,
    }
    chosen = [choice for choice, is_given in given.items() if is_given]
    if len(chosen) != 1:
        raise BadInput(f"give exactly one of {', '.join(f'--{choice}' for choice in given)}")
    if run is not None and not run.strip():
        raise BadInput("--run needs a command")
    if undo and not abort:
        raise BadInput("--undo goes with --abort")
    return Answer(escalation, chosen[0], who(), note, run, bridge, build(Budget, budget) if budget else None, undo)


def who() -> str:
    with suppress(KeyError, OSError):  # A container's user may have no name.
        return getpass.getuser()
    return f"uid {os.getuid()}"


def refuse_if_wrong(outline: Outline, answer: Answer) -> None:
    """The workflow has the last word. This only saves starting it for an answer that cannot apply."""
    run = outline.run
    try:
        text = to_json([{"run": answer.run, "note": answer.note}, answer.bridge and answer.bridge.written()])
    except ValueError:
        raise BadInput("an answer is stored, so it holds only UTF-8 text, and functions as module:function") from None
    Secrets(outline.context.secrets, os.environ, "").refuse_in(text.decode(), "the answer")
    if answer.escalation is None or answer.escalation in outline.escalations:
        return
    for entry in outline.ledger.entries(run.id, kinds=("answered", "withdrawn")):
        if entry.data["id"] == answer.escalation:
            data = entry.data
            end = f"answered --{data['choice']} by {data['who']}" if "who" in data else f"withdrawn: {data['why']}"
            raise BadInput(f"escalation {answer.escalation} was already {end}")
    others = ", ".join(outline.escalations) or "none"
    raise BadInput(f"run {run.id} has no escalation '{answer.escalation}'; open: {others}")
