"""How each strategy spends. A policy is asked when nothing is under way, and names the parents of the next batch.

An empty batch ends the search. To add a strategy, write its policy and list it in `POLICIES`.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from math import sqrt
from statistics import fmean

from replan.planner.plan.selection import Generate, Strategy
from replan.planner.run.candidates import Candidate, Search

Batch = list[list[int]]
"""For each candidate to draw, those that it is to build on."""

CLIMBERS: tuple[Strategy, ...] = ("beam", "mcts", "graph")
"""These steer by `score` or judges, so a candidate that fails `post` is rated too. It still cannot win."""


def _fresh(count: int) -> Batch:
    return [[] for _ in range(count)]


def single(search: Search, how: Generate) -> Batch:
    return _fresh(1 - search.sample)


def side_by_side(search: Search, how: Generate) -> Batch:
    return _fresh(how.n - search.sample)


def feedback(search: Search, how: Generate) -> Batch:
    last = [max(search.candidates)] if search.candidates else []
    return [last] if search.sample < how.rounds else []


def auto(search: Search, how: Generate) -> Batch:
    if search.sample < how.n:
        return _fresh(how.n - search.sample if search.sample else 1)
    if search.sample >= how.n + how.rounds - 1:
        return []
    revised = Counter(parent for each in search.candidates.values() for parent in each.parents)
    # Of those that climbed equally high, one that feedback has not already failed on.
    best = max(search.ranked(), key=lambda each: (each.standing[:-1], -revised[each.index]))
    return [[best.index]]


def beam(search: Search, how: Generate) -> Batch:
    if search.sample >= how.n * how.rounds:
        return []
    kept = [each.index for each in search.ranked() if each.sound][: how.keep]
    return [[kept[turn % len(kept)]] for turn in range(how.n)] if kept else _fresh(how.n)


def graph(search: Search, how: Generate) -> Batch:
    """A beam in which one candidate of each round merges those that were kept."""
    batch = beam(search, how)
    kept = [each.index for each in search.ranked() if each.sound][: max(2, how.keep)]
    return [kept, *batch[:-1]] if batch and len(kept) > 1 else batch


def mcts(search: Search, how: Generate) -> Batch:
    """PUCT with an even prior. To draw another child is a move that has never been visited."""
    if search.sample >= how.n * how.rounds:
        return []
    merits = {each.index: merit(search.original(each)) for each in search.candidates.values()}
    known = [each for each in merits.values() if each is not None]
    low, span = min(known, default=0.0), max(known, default=0.0) - min(known, default=0.0)
    value = {index: 0.0 if each is None else (each - low) / span if span else 0.5 for index, each in merits.items()}
    children: defaultdict[int | None, list[Candidate]] = defaultdict(list)
    below = {index: [each] for index, each in value.items()}
    for candidate in sorted(search.candidates.values(), key=lambda each: -each.index):
        parent = candidate.parents[0] if candidate.parents else None
        children[parent].insert(0, candidate)
        if parent is not None:
            below[parent] += below[candidate.index]

    def choose(at: int | None) -> Batch:
        visits = below[at] if at is not None else list(value.values()) or [0.0]
        bonus = how.explore * sqrt(len(visits)) / how.n
        moves: list[tuple[float, Candidate | None]] = [
            (fmean(below[each.index]) + bonus / (1 + len(below[each.index])), each)
            for each in children[at]
            if each.sound and each.round + 1 < how.rounds
        ]
        if len(children[at]) < how.n:
            moves.append((fmean(visits) + bonus, None))
        for _, child in sorted(moves, key=lambda move: -move[0]):
            if batch := choose(child.index) if child else [[] if at is None else [at]]:
                return batch
        return []

    return choose(None)


POLICIES: dict[Strategy, Callable[[Search, Generate], Batch]] = {
    "auto": auto,
    "single": single,
    "best_of_n": side_by_side,
    "feedback": feedback,
    "vote": side_by_side,
    "beam": beam,
    "mcts": mcts,
    "graph": graph,
}


def shortlist(search: Search, how: Generate, *, all_in: bool) -> list[Candidate]:
    """The candidates whose checks are now due. A vote waits for every ballot, and checks only the largest class."""
    waiting = search.having("waiting")
    if how.strategy != "vote":
        return waiting
    classes = Counter(search.original(each).index for each in search.candidates.values() if each.key)
    largest = min(classes, key=lambda index: (-classes[index], index), default=None)
    return [each for each in waiting if all_in and each.index == largest]


def merit(candidate: Candidate) -> float | None:
    """One number for how good it is, if it has got far enough to have one."""
    if not candidate.sound:
        return None
    return next(each for each in (candidate.score, candidate.rating, candidate.progress) if each is not None)
