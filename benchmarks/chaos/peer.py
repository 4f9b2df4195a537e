"""Another engine runs or resumes the graph in the current folder: `peer ENGINE`."""

import json
import sys
from pathlib import Path

from benchmarks.chaos.effects import act
from benchmarks.speed import engines

WAYS = {"langgraph": "graph", "dbos": "wait"}
"""Each stores a step's result before any step that needs it starts."""


def work(id: str, seconds: float) -> None:
    act("good", seconds, id)


if __name__ == "__main__":
    setup = engines.Setup(Path.cwd(), WAYS[sys.argv[1]], work)
    with engines.start(sys.argv[1], setup) as build:
        build(json.loads(Path("plan.json").read_text())["nodes"])("run")
