"""A report as a reader is shown it: a table with a column for each strategy, and what to bear in mind."""

from collections import Counter
from collections.abc import Iterator

from replan.evals import stats
from replan.evals.report import Estimate, Report
from replan.evals.trials import Trial
from replan.views.units import count
from replan.views.words import one_line

_RARE = 0.05
_MOST_LISTED = 10


def progress_line(trial: Trial) -> str:
    outcome = "accepted, but wrong" if trial.right is False else "accepted" if trial.accepted else "not accepted"
    said = f"error: {trial.error}" if trial.error else f"{outcome}, {count(trial.calls, 'call')}"
    return one_line(f"{trial.task} {trial.strategy}: {said}, {count(trial.tokens, 'token')}")


def heading(report: Report) -> str:
    budget = ", ".join(f"{key}={value:.10g}" for key, value in report.budget.items())
    return f"{count(report.tasks, 'task')}, {count(report.repeats, 'repeat')}, each within {budget}"


def _shown(estimate: Estimate | None, form: str) -> str:
    if estimate is None or estimate.value is None:
        return "-"
    value, low, high = ("∞" if x is None else format(x, form) for x in (estimate.value, estimate.low, estimate.high))
    return f"{value} ({low.removesuffix('%')}-{high})"


def rows(report: Report) -> list[list[str]]:
    results = report.strategies
    table = {
        "": [each.strategy for each in results],
        "accepted": [f"{each.accepted} of {each.trials}" for each in results],
        "accepted rate": [_shown(each.accepted_rate, ".0%") for each in results],
        **{
            f"pass@{k}": [_shown(each.pass_at.get(k), ".0%") for each in results]
            for k in sorted({k for each in results for k in each.pass_at})
        },
        "tokens per accepted": [_shown(each.tokens_per_accepted, ",.0f") for each in results],
        "USD per accepted": [_shown(each.usd_per_accepted, ".3g") for each in results],
        "p50 seconds": [_shown(each.p50_seconds, ".1f") for each in results],
        "p99 seconds": [_shown(each.p99_seconds, ".1f") for each in results],
        "false accepts": [f"{each.false_accepts} of {each.judged}" if each.judged else "-" for each in results],
        "false-accept rate": [_shown(each.false_accept_rate, ".0%") for each in results],
        "Pareto front": ["yes" if each.strategy in report.pareto else "no" for each in results],
    }
    return [[name, *cells] for name, cells in table.items() if set(cells) - {"-"}]


def notes(report: Report) -> Iterator[str]:
    if report.strategies:
        yield "In brackets are 95% intervals over tasks."
    if all(len(each.pass_at) < 2 for each in report.strategies) and report.strategies:
        yield "pass@k past k=1 needs independent samples: add --strategy single:temperature=0.8 --repeats K."
    if any(each.p99_seconds and each.trials < 100 for each in report.strategies):
        yield "With under 100 trials, p99 is the slowest one."
    for result in report.strategies:
        trials = [each for each in report.trials if each.strategy == result.strategy and not each.error]
        yield from (f"{result.strategy}: {note}" for note in (*_on_calls(trials), *_on_feedback(trials)))
        if note := _on_checks(trials):
            yield f"{result.strategy}: {note}"
    wrong = {each.task: each.objection or "" for each in report.trials if each.right is False}
    for task, objection in list(wrong.items())[:_MOST_LISTED]:
        yield f"False accept of {task}: " + objection.partition("\n")[0]
    for error, times in Counter(each.error for each in report.trials if each.error).most_common(_MOST_LISTED):
        yield f"Left out, {count(times, 'trial')} with an error: {error}"
    if report.not_run:
        yield f"Not run, after errors in a row: {count(report.not_run, 'trial')}."


def _on_calls(trials: list[Trial]) -> Iterator[str]:
    calls = sum(each.calls for each in trials)
    if cancelled := sum(each.cancelled for each in trials):
        tokens = count(sum(each.cancelled_tokens for each in trials), "token")
        yield f"{cancelled} of {calls} calls were cancelled. They count as {tokens}, an estimate of their prompts."
    if flaws := Counter(flaw for each in trials for flaw in each.flaws):
        yield f"{flaws.total()} of {calls} replies could not be used, as in: {flaws.most_common(1)[0][0]}"
    if stopped := sum(each.stop == "budget" for each in trials):
        yield f"the budget ended {count(stopped, 'trial')}."


def _on_feedback(trials: list[Trial]) -> Iterator[str]:
    """Whether another round would pay. Later revisions tend to pass less often, so the forecast is generous."""
    revisions = [each for trial in trials for each in trial.candidates if each.round]
    if not revisions:
        return
    passed, deepest = sum(each.fate == "passed" for each in revisions), max(each.round for each in revisions)
    first = sum(any(each.fate == "passed" and not each.round for each in trial.candidates) for trial in trials)
    rate, rounds = stats.with_feedback(first / len(trials), passed / len(revisions), deepest + 1)
    is_a_line = passed and all(each.round == turn for trial in trials for turn, each in enumerate(trial.candidates))
    forecast = f" At that rate, rounds={deepest + 2} would accept {rate:.0%} in {rounds:.1f} calls a task."
    yield f"{passed} of {count(len(revisions), 'revision')} passed.{forecast if is_a_line else ''}"


def _on_checks(trials: list[Trial]) -> str | None:
    """Checks that let little through still mislead where right candidates are rare."""
    slipped = sum(each.right is False for each in trials)
    wrong = slipped + sum(each.fate == "failed" and each.level != "structure" for t in trials for each in t.candidates)
    if not slipped:
        return None
    right = stats.precision(_RARE, slipped / wrong, 0)
    return (
        f"the checks passed {slipped} of {wrong} wrong candidates. "
        f"Where {_RARE:.0%} of candidates are right, {right:.0%} of the accepted would be."
    )
