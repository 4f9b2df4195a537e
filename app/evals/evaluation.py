"""Carrying out an eval: prove the suite, then try each strategy on each task, and ask the oracle about what passed."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product, takewhile
from pathlib import Path
from typing import Any, TypeVar

from replan.activities.home import Home, try_lock
from replan.activities.ledger.store import Ledger
from replan.client.proposers import ProposerChoice
from replan.evals.runs import Ended, Runs, digest
from replan.evals.suite import Task, checking
from replan.evals.trials import Trial, check_error, objection, read_trial, search_error, winner_of
from replan.planner.errors import BadInput
from replan.planner.plan.checks import Check, CommandCheck
from replan.planner.plan.model import Budget

T = TypeVar("T")

_MOST_TROUBLED = 3
"""After nothing but errors on so many tasks, the rest would fare no better."""
_UNREADABLE = 'for path; do if [ -f "$path" ]; then exit 1; fi; done'


@dataclass(frozen=True)
class Evaluation:
    file: Path
    tasks: dict[str, Task]
    strategies: dict[str, dict[str, Any]]
    budget: Budget
    repeats: int
    choice: ProposerChoice

    @property
    def size(self) -> int:
        return len(self.tasks) * len(self.strategies) * self.repeats

    def check(self) -> None:
        """Raises BadInput if the proposer cannot be used."""
        for task, strategy in product(self.tasks.values(), self.strategies.values()):
            if not (task.generate.get("models") or strategy.get("models") or self.choice != ProposerChoice()):
                raise BadInput("an eval needs --model or --proposer")
            plan = task.plan(strategy, self.budget, 1)
        self.choice.settings(plan)

    def own_folder(self) -> Path:
        """Where it is kept until it has finished, if the user names no place."""
        choice = [self.choice.model, self.choice.base_url, self.choice.proposer]
        parts = (str(self.file.resolve()), list(self.tasks), self.strategies, self.budget.written(), self.repeats)
        return Home.current().folder("evals") / digest(*parts, choice)

    async def carry_out(self, folder: Path, parallel: int, tell: Callable[[Trial], None]) -> list[Trial]:
        """Fewer than `size` trials come back if errors ended it early."""
        if not (held := try_lock(mark := folder / "eval.lock")):
            raise BadInput(f"another eval is running in {folder}")
        with held, Ledger(Home(folder / "home"), local=True) as ledger:
            runs, trials = Runs(ledger, folder / "work"), list[Trial]()
            await self._prove_secrecy(runs, mark)
            await _each(self.tasks, parallel, lambda name: self._prove_task(runs, name))

            async def one(turn: tuple[int, str, str]) -> None:
                troubled = {each.task for each in takewhile(lambda each: each.error, reversed(trials))}
                if len(troubled) < _MOST_TROUBLED:
                    trials.append(await self._try(runs, *turn))
                    tell(trials[-1])

            # A task's strategies run one after another, so that a change in the machine's load falls on them alike.
            await _each(product(range(1, self.repeats + 1), self.tasks, self.strategies), parallel, one)
        return sorted(trials, key=lambda each: (each.task, each.strategy, each.repeat))

    async def _prove_secrecy(self, runs: Runs, mark: Path) -> None:
        """The sandbox can read the system's folders and the toolchains on PATH, and the oracle must not be there."""
        probe = CommandCheck(cmd=("sh", "-c", _UNREADABLE, "sh", str(self.file.resolve()), str(mark)))
        ended = await _checked(runs, "sandbox", [probe], {"PATH": os.environ.get("PATH", "")}, must_pass=True)
        if error := check_error(ended):
            raise BadInput(f"an eval runs models' code, so it needs the sandbox: {error}")
        if ended.view.status != "verified":
            where = "out of the system's folders and of the toolchains on PATH"
            raise BadInput(f"a candidate could read the oracle; keep {self.file} and {mark.parent} {where}")

    async def _prove_task(self, runs: Runs, name: str) -> None:
        """A check that nothing can pass, say for want of pytest, would look like a weak model."""
        task = self.tasks[name]
        if task.reference:
            checks, files = [*task.post, *task.sealed, *task.oracle], task.for_oracle(task.reference)
            ended = await _checked(runs, f"{name}-reference", checks, files, must_pass=True)
            if ended.view.status != "verified":
                raise BadInput(f"the reference of the task '{name}' does not pass its checks: {objection(ended)}")

    async def _try(self, runs: Runs, repeat: int, name: str, label: str) -> Trial:
        task, strategy = self.tasks[name], self.strategies[label]
        plan = task.plan(strategy, self.budget, repeat)
        ended = await runs.finish(f"{name}-{strategy['strategy']}", plan, task.files, self.choice, search_error)
        trial = read_trial(name, label, repeat, ended)
        if trial.accepted and task.oracle and not trial.error:
            asked = await _checked(runs, f"{name}-oracle", task.oracle, task.for_oracle(winner_of(ended)))
            if error := check_error(asked):
                trial.error = f"the oracle has no verdict: {error}"
            else:
                trial.right, trial.objection = asked.view.status == "verified", objection(asked)
        return trial


async def _checked(
    runs: Runs, name: str, checks: Sequence[Check], files: Mapping[str, str], *, must_pass: bool = False
) -> Ended:
    is_void = (lambda ended: ended.view.status != "verified") if must_pass else check_error
    return await runs.finish(name, checking(checks), files, ProposerChoice(), is_void)


async def _each(items: Iterable[T], parallel: int, work: Callable[[T], Awaitable[None]]) -> None:
    left = iter(items)

    async def worker() -> None:
        for item in left:
            await work(item)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(parallel):
                group.create_task(worker())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
