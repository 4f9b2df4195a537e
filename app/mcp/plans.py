"""Taking in an agent's plan. Unless plans are trusted, it runs in the sandbox, and out of every other run's way."""

import json
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from replan.activities.ledger import tables
from replan.activities.ledger.store import Ledger
from replan.activities.sandbox.files import real, within
from replan.activities.sandbox.policy import check_environment
from replan.client.create import create
from replan.client.neighbours import PROPOSED, Neighbours, agents_runs
from replan.mcp.settings import Settings
from replan.planner.errors import BadInput, PlanError, Problem
from replan.planner.plan.load import load_plan
from replan.planner.plan.model import Plan
from replan.planner.scrutiny import untrusted
from replan.views.summary import Outline

MOST_RUNNING = 8
"""Of untrusted plans in one workspace. Each has a process, sandboxes and a budget of its own."""
_ELSEWHERE = "the operator must give the server a --workspace of its own"


class Intake:
    def __init__(self, ledger: Ledger, settings: Settings) -> None:
        self._ledger, self._settings = ledger, settings
        self._neighbours = Neighbours(ledger, settings.workspace)

    def admit(self, sent: str | dict[str, Any]) -> Plan:
        """The plan as it would run. Raises PlanError."""
        plan = load_plan(sent if isinstance(sent, str) else json.dumps(sent), "plan")
        if self._settings.trusts_plans:
            return plan
        if problems := [*untrusted.overreach(plan), *_loader_variables(plan), *self._shared_workspace()]:
            raise PlanError(problems)
        return untrusted.as_proposed(plan, has_proposer=self._settings.has_proposer)

    def create_run(self, sent: str | dict[str, Any], id: str | None) -> tables.Run:
        plan, settings = self.admit(sent), self._settings
        if not settings.trusts_plans:
            id = PROPOSED + (id or secrets.token_hex(4)).removeprefix(PROPOSED)
            self._require_room(id)
        taken = id and self._ledger.key_of(id)
        try:
            return create(self._ledger, plan, id, settings.workspace, choice=settings.choice).run
        except BadInput:
            if taken:  # The cause may name another workspace.
                raise BadInput(f"run {id} exists, and differs from this one; give another id") from None
            raise

    def _require_room(self, id: str) -> None:
        others = Outline.of_each(self._ledger, (run for run in agents_runs(self._ledger) if run.id != id))
        here = (each for each in others if each.context.workspace == str(self._settings.workspace))
        if len(running := [each.run.id for each in here if each.summary().status == "running"]) >= MOST_RUNNING:
            raise BadInput(
                f"{len(running)} plans are running here; wait with run_status for one, such as {running[-1]}"
            )

    def _shared_workspace(self) -> Iterator[Problem]:
        if within(real(Path.home()), [self._settings.workspace]):
            yield Problem((), f"the workspace holds the user's home folder; {_ELSEWHERE}")
        if id := self._neighbours.dependent():
            why = f"run {id} depends on files that a plan here could read or change"
            yield Problem((), f"{why}; {_ELSEWHERE}, or --trust-plans")


def _loader_variables(plan: Plan) -> Iterator[Problem]:
    """The sandbox would refuse them too, but only when the node's turn came."""
    for id, node in plan.nodes.items():
        for name, value in (node.env or {}).items():
            try:
                check_environment({name: value})
            except BadInput:
                yield untrusted.refusal(("nodes", id, "env", name), f"`{name}`")
