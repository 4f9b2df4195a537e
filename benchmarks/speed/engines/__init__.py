"""One adapter for each engine. Each has the same context manager:

    with engine(Setup(folder, way, work)) as build:  # the engine is up
        submit = build(graph)
        submit("an-id")  # returns when the graph is done; given the id of a killed run, it resumes that run

`work` is any function of a node's id and seconds. A way is one manner of using the engine that its docs describe.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from benchmarks.speed.graphs import Graph

Submit = Callable[[str], object]
Build = Callable[[Graph], Submit]

WAYS = {
    "chain": {
        "replan": ["function", "helper"],
        "langgraph": ["loop", "tasks"],
        "dbos": ["steps"],
        "temporal": ["activities"],
    },
    "fan-out": {
        "replan": ["function", "helper"],
        "langgraph": ["send", "tasks"],
        "dbos": ["gather", "steps"],
        "temporal": ["activities"],
    },
    "any": {
        "replan": ["function", "command"],
        "langgraph": ["graph", "futures"],
        "dbos": ["wait"],
        "temporal": ["activities"],
    },
}
"""For each shape of graph, the ways that are measured unless others are named."""


@dataclass(frozen=True)
class Setup:
    folder: Path
    """Where the engine keeps its state."""
    way: str
    work: Callable[[str, float], None]
    parallel: int = 16
    """Threads, or replan's slots."""
    blocks: bool = True
    """If `work` does not block, an async engine calls it on its loop, and is spared a thread."""


def start(name: str, setup: Setup) -> AbstractContextManager[Build]:
    return import_module(f"{__name__}.on_{name}").engine(setup)
