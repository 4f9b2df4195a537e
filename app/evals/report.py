"""From trials to figures. `--json` prints a `Report`.

Repeats of one task are alike, so intervals count and resample tasks, and each task has the same weight.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import isfinite
from statistics import fmean
from typing import Any, TypeVar

from replan.evals import stats
from replan.evals.evaluation import Evaluation
from replan.evals.trials import Trial
from replan.planner.plan.load import build
from replan.planner.plan.selection import Generate
from replan.planner.sampling.briefs import model_settings

T = TypeVar("T")

_BEGIN_ALONE = ("single", "feedback", "auto", "mcts")
"""Their first candidate has no sibling that could cancel it, so whether it is checked does not depend on luck."""
_KS = (1, 2, 4, 8, 16, 32, 64, 128)


@dataclass(frozen=True)
class Estimate:
    """None stands for no bound, as for the cost of a success that never came."""

    value: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Result:
    strategy: str
    trials: int
    accepted: int
    accepted_rate: Estimate
    pass_at: dict[int, Estimate]
    tokens: int
    tokens_per_accepted: Estimate
    usd_per_accepted: Estimate | None
    p50_seconds: Estimate | None
    p99_seconds: Estimate | None
    judged: int
    """The accepted trials that an oracle has looked at."""
    false_accepts: int
    false_accept_rate: Estimate | None


@dataclass(frozen=True)
class Report:
    suite: str
    proposer: str | None
    budget: dict[str, Any]
    tasks: int
    repeats: int
    errors: int
    not_run: int
    strategies: list[Result]
    """Those that have a trial with no error."""
    pareto: list[str]
    trials: list[Trial]


def report_on(evaluation: Evaluation, trials: list[Trial]) -> Report:
    results = []
    for label, strategy in evaluation.strategies.items():
        by_task = defaultdict(list)
        for trial in (each for each in trials if each.strategy == label and not each.error):
            by_task[trial.task].append(trial)
        hows = [build(Generate, evaluation.tasks[name].generate | strategy) for name in by_task]
        if by_task:
            results.append(_result(label, list(by_task.values()), hows))
    return Report(
        suite=str(evaluation.file),
        proposer=evaluation.choice.model or evaluation.choice.proposer,
        budget=evaluation.budget.model_dump(include={"tokens", "usd", "deadline"}, exclude_none=True),
        tasks=len(evaluation.tasks),
        repeats=evaluation.repeats,
        errors=sum(bool(each.error) for each in trials),
        not_run=evaluation.size - len(trials),
        strategies=results,
        pareto=stats.pareto_front(points_of(results)),
        trials=trials,
    )


def points_of(results: Sequence[Result]) -> dict[str, tuple[float, float]]:
    """Tokens per accepted task and accepted rate, for each strategy that has both."""
    return {
        each.strategy: (each.tokens_per_accepted.value, each.accepted_rate.value)
        for each in results
        if each.tokens_per_accepted.value is not None and each.accepted_rate.value
    }


def _result(label: str, tasks: list[list[Trial]], hows: list[Generate]) -> Result:
    trials = [trial for task in tasks for trial in task]
    judged = [kept for task in tasks if (kept := [not each.right for each in task if each.right is not None])]
    timed = [took for task in tasks if (took := [each.seconds for each in task if each.seconds is not None])]
    wrong, looked_at = sum(map(sum, judged)), sum(map(len, judged))
    return Result(
        strategy=label,
        trials=len(trials),
        accepted=sum(each.accepted for each in trials),
        accepted_rate=_rate([fmean(each.accepted for each in task) for task in tasks]),
        pass_at=_pass_at(tasks, hows),
        tokens=sum(each.tokens for each in trials),
        tokens_per_accepted=_cost(tasks, lambda trial: trial.tokens),
        usd_per_accepted=_cost(tasks, lambda trial: trial.usd) if any(each.usd for each in trials) else None,
        p50_seconds=_resampled(timed, partial(_latency, 0.5)) if timed else None,
        p99_seconds=_resampled(timed, partial(_latency, 0.99)) if timed else None,
        judged=looked_at,
        false_accepts=wrong,
        false_accept_rate=_rate([wrong / looked_at] * len(judged)) if judged else None,
    )


def _rate(by_task: list[float]) -> Estimate:
    rate = fmean(by_task)
    return Estimate(rate, *stats.wilson(rate, len(by_task)))


def _resampled(tasks: Sequence[T], statistic: Callable[[Sequence[T]], float]) -> Estimate:
    figures = (statistic(tasks), *stats.bootstrap(tasks, statistic))
    return Estimate(*(each if isfinite(each) else None for each in figures))


def _cost(tasks: list[list[Trial]], cost: Callable[[Trial], float]) -> Estimate:
    """What failures cost is part of it."""
    means = [(fmean(map(cost, task)), fmean(each.accepted for each in task)) for task in tasks]
    return _resampled(means, lambda some: stats.cost_per_success(*map(fmean, zip(*some, strict=True))))


def _latency(share: float, tasks: Sequence[list[float]]) -> float:
    return stats.percentile([seconds for task in tasks for seconds in task], share)


def _pass_at(tasks: list[list[Trial]], hows: list[Generate]) -> dict[int, Estimate]:
    """The samples are the first candidates of a task's repeats. Greedy ones are one sample, drawn again and again."""
    if any(how.strategy not in _BEGIN_ALONE for how in hows):
        return {}
    firsts = [[each.candidates[0].fate == "passed" for each in task if each.candidates] for task in tasks]
    is_greedy = any(not model_settings(how, 0, 0)["temperature"] for how in hows)
    most = min(*map(len, firsts), 1 if is_greedy else _KS[-1])
    ks = sorted({k for k in (*_KS, most) if 0 < k <= most})
    return {k: _rate([stats.pass_at_k(len(each), sum(each), k) for each in firsts]) for k in ks}
