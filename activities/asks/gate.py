"""Judging one submission."""

from dataclasses import replace
from typing import TYPE_CHECKING

from replan.activities.asks.fixity import changed
from replan.activities.attempts.checks import evaluate
from replan.activities.attempts.scope import Scope
from replan.activities.selection.sealing import evaluate_post
from replan.planner.evidence import Fact
from replan.planner.plan.expressions import ExpressionError
from replan.planner.run.messages import Result
from replan.planner.scrutiny.exposure import RUNNING_CHECKS

if TYPE_CHECKING:
    from replan.activities.attempts.box import Box


def judge_submission(scope: Scope) -> tuple[Result, list[Fact]]:
    """A gate that has changed, before its checks or during them, can neither pass nor fail."""
    if facts := _changes(scope):
        return "unknown", facts
    secrets = scope.bench.secrets
    try:
        scope.output = secrets.reveal(scope.output)  # It came masked.
    except ExpressionError as error:
        return "unknown", [Fact("output", "the answer as it was given", str(error))]
    if scope.sandbox and secrets.mask(scope.output) != scope.output:
        return "unknown", [Fact("output", "no secret's text, which checks in the sandbox may not see", "some")]
    judged = _in_the_sandbox(scope, scope.sandbox) if scope.sandbox else _by_its_checks(scope)
    return ("unknown", facts) if (facts := _changes(scope)) else judged


def _in_the_sandbox(scope: Scope, box: "Box") -> tuple[Result, list[Fact]]:
    """Where the sandbox may have decided the verdict, there is none. An author who asked for it knows its limits."""
    from replan.activities.asks import confinement

    spec, bench, settings = scope.attempt.spec, scope.bench, box.guard.settings
    unasked = spec.ask is not None and spec.ask.sandbox is None
    folders, env = bench.context.import_path, bench.environment
    if unasked and (lacks := confinement.foreseen(spec, settings, bench.workspace, folders, env)):
        return "unknown", _discreet(scope, lacks)
    result, facts = _by_its_checks(scope)
    last = scope.evidence.checks[-1] if scope.evidence.checks else None
    has_run = last and last.verdict != "pass" and last.check.startswith(tuple(kind.key for kind in RUNNING_CHECKS))
    lacks = confinement.met(spec, last.facts, settings, bench.workspace) if last and has_run else []
    if unasked and not lacks:
        refused = [facts[0].where for fact in facts if fact.where == "protected"]
        lacks = [confinement.unkept(spec, path) for path in [*refused, *box.rewritten_by_checks()][:1]]
    if lacks:
        return "unknown", [*_discreet(scope, lacks), *facts]
    return result, [*facts, confinement.reminder(settings)] if has_run else facts


def _by_its_checks(scope: Scope) -> tuple[Result, list[Fact]]:
    spec = scope.attempt.spec
    if not (spec.post or spec.sealed or spec.review):
        return "unknown", [Fact("post", "a deterministic check", "none, so only a person can pass it")]
    if (post := evaluate_post(scope)).verdict != "pass":
        return "failed" if post.verdict == "fail" else "unknown", post.facts
    if (review := evaluate(scope, "review", spec.review)).verdict != "pass":
        return "unknown", review.facts
    return "unjudged" if spec.judges else "verified", []


def _changes(scope: Scope) -> list[Fact]:
    spec = scope.attempt.spec
    facts = changed(scope.bench.workspace, spec.ask.fixed if spec.ask else {})
    if facts and spec.sealed:  # Its files are not to be named to an agent.
        scope.evidence.notes += [f"{fact.where} has changed" for fact in facts]
        return [replace(facts[0], where="the gate")]
    return facts


def _discreet(scope: Scope, lacks: list[Fact]) -> list[Fact]:
    if not scope.attempt.spec.sealed:
        return lacks
    scope.evidence.notes += [fact.actual for fact in lacks]
    return [replace(lacks[0], actual="a check lacks something there; the evidence names the `sandbox` key to set")]
