"""The statistics of an eval. Every interval is at 95%."""

import random
from collections.abc import Callable, Sequence
from math import ceil, comb, inf, sqrt
from statistics import NormalDist
from typing import TypeVar

T = TypeVar("T")

_TAIL = 0.025
_Z = NormalDist().inv_cdf(1 - _TAIL)
_RESAMPLES = 2000


def wilson(rate: float, size: int) -> tuple[float, float]:
    pull = _Z**2 / size
    middle, half = rate + pull / 2, _Z * sqrt((rate * (1 - rate) + pull / 4) / size)
    return max(0.0, min(rate, (middle - half) / (1 + pull))), min(1.0, max(rate, (middle + half) / (1 + pull)))


def bootstrap(units: Sequence[T], statistic: Callable[[Sequence[T]], float]) -> tuple[float, float]:
    """The percentile interval. It is seeded, so the same trials give the same report."""
    dice = random.Random(0)
    values = [statistic(dice.choices(units, k=len(units))) for _ in range(_RESAMPLES)]
    return percentile(values, _TAIL), percentile(values, 1 - _TAIL)


def percentile(values: Sequence[float], share: float) -> float:
    """By nearest rank, so it is always a value that was seen."""
    return sorted(values)[max(1, ceil(round(share * len(values), 9))) - 1]


def pass_at_k(drawn: int, passed: int, k: int) -> float:
    """The chance that one of k samples passes. Unbiased if `drawn` was fixed before any sample was checked."""
    return 1 - comb(drawn - passed, k) / comb(drawn, k)


def precision(right: float, false_pass: float, false_fail: float) -> float:
    """The share of accepted candidates that are right, from the share of all that are and the checks' error rates."""
    kept = right * (1 - false_fail)
    return kept / (kept + (1 - right) * false_pass)


def cost_per_success(cost: float, rate: float) -> float:
    return cost / rate if rate else inf


def with_feedback(first: float, later: float, revisions: int) -> tuple[float, float]:
    """The chance of success, and the rounds that it takes on average, if each revision passes at the `later` rate."""
    unsolved = [(1 - first) * (1 - later) ** turn for turn in range(revisions + 1)]
    return 1 - unsolved[-1], 1 + sum(unsolved[:-1])


def pareto_front(points: dict[str, tuple[float, float]]) -> list[str]:
    """Of (cost, gain) points, those that no other matches in both and beats in one. Cheapest first."""

    def is_beaten(own: tuple[float, float]) -> bool:
        return any(other != own and other[0] <= own[0] and other[1] >= own[1] for other in points.values())

    return sorted((name for name, point in points.items() if not is_beaten(point)), key=points.__getitem__)
