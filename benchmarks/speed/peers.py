"""The rows in which every engine runs the same graph."""

import json
import sys
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from benchmarks.speed import graphs
from benchmarks.speed.engines import WAYS
from benchmarks.speed.figures import Figure, number
from benchmarks.speed.place import fresh

NF_CORE = ("airrflow", "cutandrun", "mag", "viralrecon")


def entrants(shape: str, named: list[str] | None) -> list[tuple[str, str]]:
    """Engines with their ways, from names such as `dbos` and `dbos:queue`."""
    parts = [name.partition(":") for name in named or WAYS[shape]]
    return [(engine, each) for engine, _, way in parts for each in ([way] if way else WAYS[shape][engine])]


def race(work: str, graph: graphs.Graph, shape: str, options: Namespace) -> list[Figure]:
    field, clock, whole = entrants(shape, options.engines), defaultdict(list), defaultdict(list)
    for round in range(options.repeats):
        first = round % len(field)
        for entrant in field[first:] + field[:first]:
            with fresh() as place:
                (place.folder / "graph.json").write_text(json.dumps(graph))
                trial = sys.executable, "-m", "benchmarks.speed.trial", *entrant, str(options.settle)
                whole[entrant].append(place.timed(*trial))
                clock[entrant].append(place.printed())
                graphs.verify(graph, place.folder)
    notes = {entrant: f"whole process {number(median(whole[entrant]))} s" for entrant in field}
    return [Figure(work, ":".join(each), clock[each], note=notes[each], engine=each[0]) for each in field]


def against_the_fastest_peer(figures: list[Figure]) -> list[Figure]:
    if peers := [figure for figure in figures if figure.engine != "replan"]:
        fastest = min(peers, key=lambda figure: figure.value)
        for figure in figures:
            figure.base, figure.base_name = fastest.value, fastest.subject
            figure.target = 0.5 if figure.engine == "replan" else None
    return figures


def _empty_nodes(shape: str, options: Namespace) -> list[Figure]:
    size = options.size or 2000
    return against_the_fastest_peer(race(f"{shape} of {size:,}", graphs.SHAPES[shape](size), shape, options))


def chain(options: Namespace) -> list[Figure]:
    return _empty_nodes("chain", options)


def fan_out(options: Namespace) -> list[Figure]:
    return _empty_nodes("fan-out", options)


def traces(options: Namespace) -> Iterator[Figure]:
    for name in options.graphs or NF_CORE:
        graph = graphs.trace(options.traces / f"{name}.json", options.path)
        for figure in race(f"{name}, {len(graph):,} nodes", graph, "any", options):
            figure.base, figure.base_name = options.path, "the critical path"
            figure.target = 1.03 if figure.engine == "replan" else None
            yield figure
