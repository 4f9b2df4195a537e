"""Finding out what works on this machine, by trying it."""

import asyncio
import os
import platform
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import text

from replan.activities.home import Home
from replan.activities.ledger.store import Ledger
from replan.client.proposers import ProposerChoice
from replan.planner.errors import EngineError, ReplanError
from replan.planner.plan.model import Plan


@dataclass(frozen=True)
class Finding:
    name: str
    ok: bool
    detail: str
    needed: bool
    """No plan can run without it."""


def examine(choice: ProposerChoice) -> Iterator[Finding]:
    trials: list[tuple[str, Callable[[], str], bool]] = [
        ("python", lambda: f"{platform.python_version()} on {platform.system()} {platform.machine()}", True),
        ("bash", _bash, True),
        ("ledger", _ledger, True),
        ("temporal", _temporal, True),
        ("sandbox", _sandbox, False),
        ("workers", _workers, False),
    ]
    if choice != ProposerChoice():
        trials.append(("proposer", lambda: _proposer(choice), True))
    for name, trial, needed in trials:
        try:
            yield Finding(name, True, trial(), needed)
        except (ReplanError, OSError) as error:
            yield Finding(name, False, str(error), needed)


def _bash() -> str:
    if not (bash := shutil.which("bash")):
        raise EngineError("it is not on PATH, and shell strings need it")
    return subprocess.run([bash, "-c", "echo $BASH_VERSION"], capture_output=True, text=True).stdout.strip()


def _ledger() -> str:
    with Ledger() as ledger:
        if ledger.kind != "sqlite" and ledger.execute(text("SHOW fsync"))[0][0] == "off":
            raise EngineError("PostgreSQL runs with fsync off, so a power cut can lose receipts and repeat actions")
        where = (
            f"{ledger.kind} at REPLAN_DATABASE_URL"
            if os.environ.get("REPLAN_DATABASE_URL")
            else f"SQLite in {ledger.home.path}"
        )
        return f"{where}; runs: {len(ledger.runs()):,}"


def _temporal() -> str:
    from temporalio.api.workflowservice.v1 import GetSystemInfoRequest

    from replan.workflows.connection import open_client

    async def version() -> str:
        async with open_client(Home.current(), {}) as (client, server):
            info = await client.workflow_service.get_system_info(GetSystemInfoRequest())
            where = "embedded" if server else client.service_client.config.target_host
            return f"server {info.server_version}, {where}"

    return asyncio.run(version())


def _workers() -> str:
    from replan.activities.ledger.roster import Roster
    from replan.workflows.settings import pool_of

    with Ledger() as ledger:
        members = Roster(ledger, pool_of(ledger)).members()
    up = [f"{each.name} ({', '.join(each.queues)})" for each in members if each.state == "serving"]
    return "; ".join(sorted(up)) or "none, so each command works for its own run"


def _sandbox() -> str:
    from replan.activities.sandbox.bubblewrap import Unavailable, probe

    if isinstance(found := probe(), Unavailable):
        raise EngineError(f"{found.why}. Each command that a proposer writes will need a person's approval")
    return "bubblewrap starts, with an overlay"


def _proposer(choice: ProposerChoice) -> str:
    from replan.client.drafting import draft

    budget = {"samples": 1, "replans": 0}
    plan = Plan.model_validate(
        {"goal": "Write hello to hello.txt", "done_when": {"file": "hello.txt"}, "budget": budget}
    )
    with tempfile.TemporaryDirectory() as workspace:
        drafted = asyncio.run(draft(plan, Path(workspace), choice))
    if not drafted.plan:
        raise EngineError("; ".join(f"{fact.where}: {fact.actual}" for fact in drafted.facts))
    return f"it wrote a valid plan for a test goal, in {drafted.tokens:,} tokens; nothing was run"
