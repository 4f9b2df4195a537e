"""What one attempt can see: the values of its expressions, its environment and its files."""

import hashlib
import time
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from replan.activities.attempts.bench import NO_OUTPUT, WHY_NO_OUTPUT, Bench
from replan.activities.processes.calls import Setting, is_importable
from replan.activities.processes.commands import Exit, shell
from replan.activities.processes.invoke import Call, CallContext, Return
from replan.planner.evidence import Evidence
from replan.planner.plan import expressions
from replan.planner.plan.expressions import ExpressionError
from replan.planner.recovery.quarantine import signature
from replan.planner.run.messages import Attempt, split_id

if TYPE_CHECKING:
    from replan.activities.attempts.box import Box


class OutputLost(ExpressionError):
    """A check wanted this attempt's output, and there is none to judge."""


@dataclass
class Scope:
    bench: Bench
    attempt: Attempt
    evidence: Evidence = field(default_factory=Evidence)
    output: Any = NO_OUTPUT
    sandbox: "Box | None" = None
    checking: bool = False
    stage: str = ""
    """Which list of checks is being judged."""
    rehearsed: dict[str, Any] = field(default_factory=dict)
    """The outputs of earlier steps of a rehearsal, which the ledger does not have."""

    @cached_property
    def folder(self) -> Path:
        return self.bench.folder.attempt(self.attempt.node, self.attempt.number)

    @property
    def box(self) -> "Box | None":
        """The sandbox, if what runs now belongs in it."""
        return self.sandbox if self.sandbox and (self.checking or self.sandbox.guard.action) else None

    def lookup(self, path: expressions.Path) -> Any:
        match path:
            case ("item",):
                group, index = split_id(self.attempt.node)
                value = self.bench.items(group)[index or 0]
            case ("output",):
                if (value := self.output) is NO_OUTPUT:
                    raise OutputLost(f"there is no output to check: {WHY_NO_OUTPUT}")
            case ("nodes", str(id)) if id in self.rehearsed:
                value = {"output": self.rehearsed[id]}
            case ("secrets",) if self.box:
                return {k: v for k, v in self.bench.secrets.values.items() if k in self.box.guard.settings.env}
            case _:
                value = self.bench.lookup(path)
        return self.bench.secrets.blur(value) if self.box and path[0] != "inputs" else value

    def text(self, template: str) -> str:
        return expressions.render_text(template, self.lookup)

    def data(self, template: Any) -> Any:
        return expressions.render(template, self.lookup)

    def value(self, source: str) -> Any:
        return expressions.expression(source).value(self.lookup)

    def argv(self, command: str | tuple[str, ...]) -> list[str]:
        """A shell string is never filled in."""
        return shell(command if isinstance(command, str) else [self.text(argument) for argument in command])

    def limit(self, timeout: float | None) -> float | None:
        """In the sandbox, nothing runs without a time limit."""
        return min(timeout or self.box.guard.seconds, self.box.guard.seconds) if self.box else timeout

    def execute(
        self, folder: Path, argv: list[str], cwd: Path, env: dict[str, str], deadline: float | None
    ) -> Exit | None:
        """Run a command, in the sandbox if it belongs there. Only an action outlives its worker."""
        if self.box:
            return self.box.run(folder, argv, cwd, env, deadline, is_check=self.checking, hides=self.hides)
        return self.bench.commands.run(folder, argv, cwd, env, deadline, outlives=not self.checking)

    @property
    def hides(self) -> bool:
        """Whether the sealed files are kept from what runs now in the sandbox, since a proposer may be told its facts.

        Another author's check may be meant to run the sealed tests too, and would be weaker without them.
        """
        spec = self.attempt.spec
        own = bool(spec.sealed or spec.generate or (spec.proposed and spec.replaceable))
        return not self.checking or (own and self.stage not in ("sealed", "score"))

    @property
    def cwd(self) -> Path:
        cwd = self.attempt.spec.cwd
        return self.bench.workspace / self.text(cwd) if cwd else self.bench.workspace

    @cached_property
    def idempotency_key(self) -> str:
        run = self.bench.context.retried.get(self.attempt.node, self.bench.key)
        identity = f"{run} {self.attempt.node} {signature(self.attempt.spec)}"
        return hashlib.sha256(identity.encode()).hexdigest()[:32]

    def added_env(self, extra: dict[str, str] | None = None) -> dict[str, str]:
        """What the attempt adds to the worker's environment."""
        templates = (self.attempt.spec.env or {}) | (extra or {})
        if self.box:  # The author's variables are inherited, less those that hold a secret which it is not given.
            templates = {name: value for name, value in templates.items() if self.box.may_read(value)}
        return {name: self.text(value) for name, value in templates.items()} | {
            "REPLAN_RUN": self.bench.run,
            "REPLAN_NODE": self.attempt.node,
            "REPLAN_IDEMPOTENCY_KEY": self.idempotency_key,
        }

    def env(self, extra: dict[str, str] | None = None) -> dict[str, str]:
        return (self.box.environment if self.box else self.bench.environment) | self.added_env(extra)

    def _context(self) -> CallContext:
        return CallContext(self.bench.run, self.attempt.node, self.idempotency_key, self.bench.workspace)

    def call(self, function: str, arguments: dict[str, Any] | None, timeout: float | None) -> Return | None:
        """Call a function as the node's action. None if its process died."""
        given, deadline, calls = self.data(arguments or {}), timeout and time.time() + timeout, self.bench.calls
        if function in self.bench.functions:
            return calls.call_here(Call(function, given, self._context), deadline, lambda: self.folder)
        call = Call(function, given, self._context())
        return calls.call(call, Setting(self.cwd, self.added_env(), deadline, self.folder))

    def check_folder(self) -> Path:
        """A new folder for a check's logs, named so that they sort in the order they ran."""
        return self.folder / f"check-{time.time_ns()}"

    def probe(self, folder: Path, argv: list[str], env: dict[str, str] | None, timeout: float | None) -> Exit | None:
        """Run a command that judges the work."""
        return self.execute(folder, argv, self.bench.workspace, self.env(env), timeout and time.time() + timeout)

    def ask(self, function: Any, arguments: dict[str, Any] | None, timeout: float | None) -> Return | None:
        """Call a function that judges the work. It is offered `output` and `item`. None if its process died."""
        offered = {} if self.output is NO_OUTPUT else {"output": self.lookup(("output",))}
        if split_id(self.attempt.node)[1] is not None:
            offered["item"] = self.lookup(("item",))
        call, timeout = Call(function, self.data(arguments or {}), self._context(), offered), self.limit(timeout)
        setting = Setting(
            self.bench.workspace, self.added_env(), timeout and time.time() + timeout, self.check_folder()
        )
        if self.box and is_importable(call.function):
            return self.box.call(call, setting, hides=self.hides)
        return self.bench.calls.call(call, setting)
