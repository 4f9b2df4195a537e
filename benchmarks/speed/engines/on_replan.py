"""replan through its Python API. A node is a `function` in this process, one in a `helper` process, or a `command`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import replan
from benchmarks.speed import nodes
from benchmarks.speed.engines import Build, Setup, Submit
from benchmarks.speed.graphs import Graph, WrongRun


@contextmanager
def engine(setup: Setup) -> Iterator[Build]:
    os.environ["REPLAN_HOME"] = str(setup.folder / "home")
    call = {"function": setup.work, "helper": f"{setup.work.__module__}:{setup.work.__name__}", "command": None}

    def action(id: str, seconds: float) -> dict[str, Any]:
        if function := call[setup.way]:
            return {"call": function, "with_": {"node": id, "seconds": seconds}}
        return {"run": nodes.command(id, seconds)}

    def build(graph: Graph) -> Submit:
        plan = replan.Plan(parallel=setup.parallel)
        for id, task in graph.items():
            plan.add(id, needs=task["needs"], **action(id, task["seconds"]))

        def submit(id: str) -> None:
            if (status := plan.run(id=id).status) != "verified":
                raise WrongRun(f"run {id} is {status}")

        return submit

    yield build
