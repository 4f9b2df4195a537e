"""The graphs that the engines run, and the check that one did run."""

import json
import math
import random
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.speed.nodes import LOG

Graph = dict[str, dict[str, Any]]
"""Each node's `needs` and `seconds`, with every node after those that it needs."""


class WrongRun(Exception):
    """A run did not do what its graph says, so its time means nothing."""


class Span(NamedTuple):
    began: float
    ended: float


def task(*needs: str, seconds: float = 0) -> dict[str, Any]:
    return {"needs": list(needs), "seconds": seconds}


def chain(size: int, seconds: float = 0) -> Graph:
    return {f"n{n}": task(*[f"n{n - 1}"] * (n > 0), seconds=seconds) for n in range(size)}


def fan_out(size: int) -> Graph:
    return {f"n{n}": task() for n in range(size)}


def layers(size: int) -> Graph:
    """As wide as it is deep. A node needs up to three of the layer before, drawn with a fixed seed."""
    width, draw, graph = math.isqrt(size), random.Random(0), {}
    for n in range(size):
        before = (n // width - 1) * width
        needs = {before + draw.randrange(width) for _ in range(3)} if before >= 0 else set()
        graph[f"n{n}"] = task(*(f"n{need}" for need in sorted(needs)))
    return graph


SHAPES = {"chain": chain, "fan-out": fan_out, "layers": layers}


def trace(file: Path, seconds: float) -> Graph:
    """A recorded graph, scaled to a critical path of `seconds`."""
    tasks = json.loads(file.read_text())
    graph = {id: tasks[id] for id in sorter(tasks).static_order()}
    scale = seconds / critical_path(graph)
    return {id: task(*each["needs"], seconds=each["seconds"] * scale) for id, each in graph.items()}


def sorter(graph: Graph) -> TopologicalSorter[str]:
    return TopologicalSorter({id: each["needs"] for id, each in graph.items()})


def critical_path(graph: Graph) -> float:
    ends: dict[str, float] = {}
    for id, each in graph.items():
        ends[id] = each["seconds"] + max((ends[need] for need in each["needs"]), default=0)
    return max(ends.values())


def read_log(folder: Path) -> list[tuple[str, Span]]:
    lines = (folder / LOG).read_text().splitlines() if (folder / LOG).exists() else []
    return [(id, Span(float(began), float(ended))) for id, began, ended in map(str.split, lines)]


def verify(graph: Graph, folder: Path, repeats: int = 0) -> dict[str, Span]:
    """Each node ran once, after its needs. `repeats` allows for idempotent nodes that a kill cut off."""
    log = read_log(folder)
    spans = dict(log)
    if odd := spans.keys() ^ graph.keys():
        raise WrongRun(f"{len(odd)} nodes did not run or are not in the graph, such as {min(odd)}")
    if len(log) > len(graph) + repeats:
        id, times = Counter(id for id, _ in log).most_common(1)[0]
        raise WrongRun(f"{len(log)} runs of {len(graph)} nodes: {id} ran {times} times")
    for id, span in log:
        for need in graph[id]["needs"]:
            if span.began < spans[need].ended:
                raise WrongRun(f"{id} began before {need} had ended")
    return spans
