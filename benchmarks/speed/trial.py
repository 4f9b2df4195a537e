"""One engine runs the graph in the current folder, in this fresh process: `trial ENGINE WAY SETTLE`.

It prints the seconds.
"""

import json
import sys
import time
from importlib import import_module
from pathlib import Path

from benchmarks.speed import engines
from benchmarks.speed.graphs import chain


def main(name: str, way: str, settle: str) -> None:
    graph, nodes = json.loads(Path("graph.json").read_text()), import_module("nodes")
    sleeps = any(task["seconds"] for task in graph.values())
    setup = engines.Setup(Path.cwd(), way, nodes.work, parallel=len(graph) if sleeps else 16, blocks=sleeps)
    with engines.start(name, setup) as build:
        build(chain(1))("warm")
        Path(nodes.LOG).unlink()
        submit = build(graph)
        time.sleep(float(settle))
        start = time.perf_counter()
        submit("timed")
        print(time.perf_counter() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
