"""A row's figure, and how a call is timed."""

import time
from collections.abc import Callable, Iterator
from statistics import median

Rows = Iterator[tuple[str, float]]
"""Each row's name with its seconds, or with its megabytes if the name ends in MEMORY."""
MEMORY = "memory"
_MOST_CALLS, _ENOUGH_SECONDS = 5, 0.25


def once(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def usually(work: Callable[[], object]) -> float:
    """The median of five calls, or of as many as begin within a quarter of a second."""
    samples: list[float] = []
    while len(samples) < _MOST_CALLS and sum(samples) < _ENOUGH_SECONDS:
        samples.append(once(work))
    return median(samples)
