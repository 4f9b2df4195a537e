"""Asking a proposer for a first plan without running it.

It is the start of an ordinary run, so the same rules admit the plan. But nothing acts, so nothing needs
to be durable: the state machine is stepped here, over a ledger that is thrown away.
"""

import asyncio
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from replan.activities.attempts.bench import Bench
from replan.activities.attempts.runner import Runner
from replan.activities.home import Home, lock
from replan.activities.ledger.store import Ledger
from replan.client.create import create
from replan.client.proposers import ProposerChoice
from replan.planner.engine.machine import Machine
from replan.planner.evidence import Fact
from replan.planner.plan.model import Plan
from replan.planner.run.messages import Lane
from replan.planner.run.state import RULES, RunState


@dataclass(frozen=True)
class Drafted:
    plan: Plan | None
    facts: list[Fact]
    """Why there is no plan."""
    tokens: int


async def draft(plan: Plan, workspace: Path, choice: ProposerChoice, file: Path | None = None) -> Drafted:
    with tempfile.TemporaryDirectory(prefix="replan-") as folder, Ledger(Home(Path(folder)), local=True) as ledger:
        created = create(ledger, plan, None, workspace, file and file.parent, file=file, choice=choice, workers=False)
        stored = Plan.model_validate_json(ledger.get(created.run.id, created.run.plan))
        machine = Machine(state := RunState(stored.without({"requires", "notify"}), proposer=True, rules=RULES))
        with lock(ledger.home.run(created.run.key).driver_lock) as held:
            bench = Bench(ledger, created.run, held, created.functions, lambda _: ("", "", ""))
            try:
                runner, commands = Runner(bench), machine.start(time.time())
                while errands := [c for c in commands if isinstance(c, Lane) and c.attempts[0].errand]:
                    commands = machine.handle(await runner.run(errands[0]), time.time())
            finally:
                bench.control.cancel()
                await asyncio.to_thread(bench.close)
    facts = [fact for escalation in state.escalations.values() for fact in escalation.facts]
    written = plan.model_copy(update={"nodes": state.plan.nodes}) if state.plan.nodes else None
    return Drafted(written, facts, state.spent.tokens)
