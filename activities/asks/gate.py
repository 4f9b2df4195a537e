"""Judging one submission."""

from dataclasses import replace

from replan.activities.asks.fixity import changed
from replan.activities.attempts.checks import evaluate
from replan.activities.attempts.scope import Scope
from replan.activities.selection.sealing import evaluate_post
from replan.planner.evidence import Fact
from replan.planner.plan.expressions import ExpressionError
from replan.planner.run.messages import Result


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
    judged = _by_its_checks(scope)
    return ("unknown", facts) if (facts := _changes(scope)) else judged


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
