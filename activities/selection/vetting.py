"""Levels 3 and 4 of the cascade, and rehearsals. Each runs in a sandbox of its own, which is then thrown away."""

import json
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from pydantic_core import to_json

from replan.activities.attempts.actions import Died, Run, exit_facts
from replan.activities.attempts.bench import NO_OUTPUT
from replan.activities.attempts.box import open_box
from replan.activities.attempts.checks import evaluate
from replan.activities.attempts.record import Record
from replan.activities.attempts.scope import Scope
from replan.activities.processes.commands import tail
from replan.activities.selection.briefing import Brief
from replan.activities.selection.requests import candidate_at
from replan.activities.selection.sealing import evaluate_sealed
from replan.activities.selection.structure import files_of, put
from replan.planner.errors import BadInput
from replan.planner.evidence import Fact, Verdict
from replan.planner.plan.expressions import ExpressionError
from replan.planner.run.messages import PROPOSER, Attempt, Level, Outcome, Vet, Vetted


class _Unboxed(Exception):
    pass


def vet(errand: Vet, record: Record) -> Outcome:
    record.begin()
    try:
        vetted, facts = _rehearse(errand, record.scope) if errand.steps else _climb(errand, record.scope)
    except (_Unboxed, BadInput) as why:
        vetted, facts = Vetted("post", "unknown", 0.0), [Fact("the sandbox", "one that can start", str(why))]
    return record.finish("verified", facts, vetted=vetted)


@contextmanager
def acting_as(owner: Scope, attempt: Attempt, *, name: str = "", fresh: bool = True) -> Iterator[Scope]:
    """A scope in which an errand does a node's work. Its logs and evidence are the errand's."""
    scope = Scope(owner.bench, attempt, owner.evidence)
    scope.folder = owner.folder / name
    if attempt.guard:
        guard = replace(attempt.guard, layer=owner.attempt.number)
        if isinstance(box := open_box(owner.bench, owner.attempt.node, guard, attempt.sealing), str):
            raise _Unboxed(box)
        scope.sandbox = box
    if scope.sandbox and fresh:
        scope.sandbox.discard()  # A crash may have left one.
    try:
        yield scope
    finally:
        if scope.sandbox and fresh:
            scope.sandbox.discard()


def _climb(errand: Vet, owner: Scope) -> tuple[Vetted, list[Fact]]:
    bench, attempt = owner.bench, replace(owner.attempt, node=errand.node)
    spec, brief = attempt.spec, Brief.load(bench, errand.node, errand.opened)
    candidate = candidate_at(bench, (PROPOSER, errand.draw))

    @contextmanager
    def view(level: Level) -> Iterator[Scope]:
        """What the candidate's code left behind at one level is gone at the next."""
        with acting_as(owner, attempt) as scope:
            scope.output = candidate.get("output")
            if scope.sandbox:
                put(scope.sandbox, brief, files_of(candidate))
            yield scope

    level: Level = "post"
    with view(level) as scope:
        verdict = evaluate(scope, level, spec.post)
    if verdict.verdict == "pass" and spec.sealed:
        with view(level := "sealed") as scope:
            verdict = evaluate_sealed(scope)
    passed = sum(check.verdict == "pass" for check in owner.evidence.checks)
    vetted = Vetted(level, verdict.verdict, passed / max(1, len(spec.post) + len(spec.sealed)))
    if spec.score and (
        verdict.verdict == "pass" or (errand.scores_any and verdict.verdict == "fail" and level == "post")
    ):
        with view("score") as scope:
            vetted.score = _score(scope)
        vetted.level = "score" if verdict.verdict == "pass" else level
    return vetted, verdict.facts


def _score(scope: Scope) -> float | None:
    """None, with a note of why, if there is no number."""
    score, scope.checking, scope.stage = scope.attempt.spec.score, True, "score"
    assert score
    said: Any = None
    with suppress(ValueError, TypeError, IndexError, ExpressionError):
        if score.cmd:
            folder, timeout = scope.check_folder(), scope.limit(score.timeout)
            ended = scope.probe(folder, scope.argv(score.cmd), score.env, timeout)
            said = ended and (
                exit_facts("score", ended, (0,), timeout, folder) if ended.code != 0 else tail(folder / "stdout")
            )
            number = float(said.split()[-1]) if isinstance(said, str) else math.nan
        else:
            returned = scope.ask(score.call, score.with_, score.timeout)
            said = returned and (returned.facts if returned.value is None else json.loads(returned.value))
            number = float(said)
        if math.isfinite(number) and not (scope.box and (said := scope.box.tampering(is_last=True))):
            return number
    scope.evidence.notes.append(scope.bench.secrets.mask(f"`score` gave no number: {to_json(said).decode()}")[:1000])
    return None


def _rehearse(errand: Vet, owner: Scope) -> tuple[Vetted, list[Fact]]:
    outputs: dict[str, Any] = {}
    with acting_as(owner, errand.steps[0]):  # The steps share this one view.
        for turn, step in enumerate(errand.steps):
            with acting_as(
                owner, replace(step, sealing=owner.attempt.sealing), name=f"step-{time.time_ns()}", fresh=False
            ) as scope:
                scope.rehearsed = outputs
                try:
                    verdict = _step(scope)
                except ExpressionError as error:
                    verdict = Verdict.of([Fact(step.node, "a value for each expression", str(error))])
            if verdict.verdict != "pass":
                started = 0.5 * (scope.folder / "pid").exists()
                return Vetted("post", "fail", (turn + started) / len(errand.steps)), verdict.facts
            if scope.output is not NO_OUTPUT:
                outputs[step.node] = scope.output
    return Vetted("post", "pass", 1.0), []


def _step(scope: Scope) -> Verdict:
    spec = scope.attempt.spec
    assert scope.sandbox
    if (pre := evaluate(scope, "pre", spec.pre)).verdict != "pass":
        return pre
    if spec.run:
        acted = Run(scope).perform(time.time())
        if isinstance(acted, Died):
            return Verdict.of([acted.fact])
        if facts := acted.facts or scope.sandbox.violations():
            return Verdict.of(facts)
        scope.output = acted.output
    return evaluate(scope, "post", spec.post)
