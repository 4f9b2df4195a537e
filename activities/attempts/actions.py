"""Carrying out each kind of action."""

import json
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from replan.activities.attempts import web
from replan.activities.attempts.bench import NO_OUTPUT
from replan.activities.attempts.scope import Scope
from replan.activities.processes.commands import Exit, announce, never_launched, tail
from replan.activities.processes.invoke import too_large
from replan.activities.tools import base as tools
from replan.planner import limits
from replan.planner.evidence import Fact


@dataclass(slots=True)
class Acted:
    """The action gave a result. It failed if there are facts."""

    output: Any = NO_OUTPUT
    facts: list[Fact] = field(default_factory=list)
    seconds: float | None = None
    """What it took by itself, where that is known."""


@dataclass(frozen=True)
class Died:
    """The action gave no result, so nobody knows whether it had its effect."""

    fact: Fact
    runs_on: bool = False
    """It may still be running, so not even `happened` can tell."""


class Performer(ABC):
    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.spec = scope.attempt.spec

    def prepare(self) -> None:  # noqa: B027
        """What must be on disk before the receipt says that it started."""

    @abstractmethod
    def perform(self, began: float) -> Acted | Died:
        """Do it. Raises ExpressionError, before any effect, if a template cannot be filled."""

    def recover(self, began: float) -> Acted | Died | None:
        """Learn what became of it, after the worker that started it is gone. None if it surely never began."""
        return self._out_of_sight() or Died(
            Fact(self.scope.attempt.node, "a result", "its worker stopped while it ran")
        )

    def _out_of_sight(self) -> Died | None:
        """The answer, if the worker that started it has only fallen silent, and may yet act."""
        bench, attempt = self.scope.bench, self.scope.attempt
        receipt = bench.ledger.receipt(bench.run, attempt.node, attempt.number)
        if not receipt or receipt.starter == bench.worker:
            return None
        why = f"worker {receipt.starter} fell silent after it took this on, and may still carry it out"
        return Died(Fact(attempt.node, "a result", why), runs_on=True)


class Run(Performer):
    def prepare(self) -> None:
        announce(self.scope.folder)

    def perform(self, began: float) -> Acted | Died:
        scope = self.scope
        assert self.spec.run is not None
        argv = scope.argv(self.spec.run)
        ended = scope.execute(scope.folder, argv, scope.cwd, scope.env(), self._deadline(began))
        if ended is None and never_launched(scope.folder):  # Its keeper died first.
            ended = scope.execute(scope.folder, argv, scope.cwd, scope.env(), self._deadline(began))
        return self._read(ended)

    def recover(self, began: float) -> Acted | Died | None:
        ended = self.scope.bench.commands.collect(self.scope.folder, self._deadline(began))
        if ended is None and (unseen := self._out_of_sight()):
            return unseen
        return None if ended is None and never_launched(self.scope.folder) else self._read(ended)

    def _deadline(self, began: float) -> float | None:
        timeout = self.scope.limit(self.spec.timeout)
        return timeout and began + timeout

    def _read(self, ended: Exit | None) -> Acted | Died:
        scope, good = self.scope, self.spec.exit
        if ended is None or (ended.killed and ended.code not in good):
            return Died(Fact("run", "an exit code", "it was killed"))
        if ended.code not in good:  # Its output is kept, since a person may accept it.
            facts = exit_facts("run", ended, good, scope.limit(self.spec.timeout), scope.folder)
            return Acted(self._output(ended).output, facts)
        if stderr := tail(scope.folder / "stderr"):
            scope.evidence.notes.append(stderr)
        return self._output(ended)

    def _output(self, ended: Exit) -> Acted:
        scope, text = self.scope, self._stdout(ended)
        if text is not NO_OUTPUT:
            return _parsed("stdout", text) if self.spec.output == "json" else Acted(text)
        if self.spec.output == "json":
            return Acted(facts=[too_large("stdout", ended.stdout)])
        scope.evidence.notes.append(f"stdout is {ended.stdout:,} bytes, too large for an output; see the logs")
        return Acted()

    def _stdout(self, ended: Exit) -> Any:
        if not ended.stdout or ended.stdout > limits.OUTPUT_BYTES:
            return NO_OUTPUT if ended.stdout else ""
        with (self.scope.folder / "stdout").open("rb") as file:
            text = file.read(ended.stdout).decode(errors="replace")
        return self.scope.bench.secrets.reveal(text.removesuffix("\n"))


class Call(Performer):
    def perform(self, began: float) -> Acted | Died:
        return self.call(str(self.spec.call))

    def call(self, function: str) -> Acted | Died:
        scope, spec = self.scope, self.spec
        returned = scope.call(function, spec.with_, spec.timeout)
        if returned is None:
            return Died(Fact(function, "a result", "its process died"))
        if returned.runs_on and spec.effect != "idempotent":
            return Died(returned.facts[0], runs_on=True)
        if not returned.value:
            return Acted(facts=returned.facts)
        return Acted(None if returned.value == b"null" else json.loads(returned.value), seconds=returned.seconds)


class Tool(Call):
    def perform(self, began: float) -> Acted | Died:
        scope, spec, catalogue = self.scope, self.spec, self.scope.bench.tools
        name, _, served = str(spec.tool).partition(".")
        if not served:
            return self.call(catalogue.function(name))
        arguments, deadline = scope.data(spec.with_ or {}), spec.timeout and time.time() + spec.timeout
        match catalogue.call(name, served, arguments, scope.idempotency_key, deadline):
            case tools.Output(value):
                return Acted(value)
            case tools.Failed(facts):
                return Acted(facts=facts)
            case tools.NoResult(fact):
                return Acted(facts=[fact]) if spec.effect == "idempotent" else Died(fact)


class Http(Performer):
    def perform(self, began: float) -> Acted | Died:
        scope, request = self.scope, self.spec.http
        assert request
        body = {"content": scope.text(request.body)} if request.body is not None else {}
        body |= {"json": scope.data(request.json_)} if request.json_ is not None else {}
        method = request.method or ("POST" if body else "GET")
        headers = {name.lower(): scope.text(value) for name, value in (request.headers or {}).items()}
        headers.setdefault("idempotency-key", scope.idempotency_key)
        try:
            reply = web.exchange(scope, method, request.url, headers, self.spec.timeout, **body)
        except web.NoReply as silence:
            doubtful = silence.sent and method not in web.SAFE_METHODS and self.spec.effect != "idempotent"
            return Died(silence.fact) if doubtful else Acted(facts=[silence.fact])
        if facts := reply.status_facts(request.status):
            return Acted(facts=facts)
        if reply.text is None:
            return Acted(facts=[too_large(reply.where, limits.OUTPUT_BYTES + 1)])
        parse = self.spec.output == "json" or (self.spec.output is None and reply.is_json and reply.text)
        return _parsed(reply.where, reply.text) if parse else Acted(reply.text)


PERFORMERS: dict[str, type[Performer]] = {"run": Run, "call": Call, "http": Http, "tool": Tool}


def exit_facts(where: str, ended: Exit, good: tuple[int, ...], timeout: float | None, logs: Path) -> list[Fact]:
    """Why a command failed, with the end of what it printed."""
    if ended.error:
        return [Fact(where, "a command that can start", ended.error)]
    if ended.timed_out:
        cause = Fact(where, f"an exit within {timeout:g} s", "timed out")
    elif ended.overflowed:
        cause = Fact(where, "a bounded amount of output", "it printed without end")
    else:
        cause = Fact(where, f"exit {' or '.join(map(str, good))}", f"exit {ended.code}")
    printed = ((name, tail(logs / name)) for name in ("stderr", "stdout"))
    return [cause, *(Fact(name, None, text) for name, text in printed if text)]


def parse_json(content: str | bytes) -> Any:
    """Raises ValueError for anything but JSON that can be stored."""

    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not a JSON value")

    try:
        return json.loads(content, parse_constant=refuse)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _parsed(where: str, text: str) -> Acted:
    try:
        return Acted(parse_json(text.removeprefix("\ufeff")))
    except ValueError as error:
        return Acted(facts=[Fact(where, "JSON", f"{error}: {text}")])
