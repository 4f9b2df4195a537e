"""The rows that ask how replan's costs grow: with shells, with a plan's size, and with trouble in a plan."""

import sys
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from benchmarks.speed import graphs
from benchmarks.speed.figures import Figure, number
from benchmarks.speed.graphs import WrongRun, task, verify
from benchmarks.speed.place import MB, REPLAN, Memory, call, calls, fresh

LOOP = """
import subprocess, time
start = time.perf_counter()
for _ in range({size}):
    subprocess.run(["bash", "-e", "-o", "pipefail", "-c", "true"], check=True)
print(time.perf_counter() - start)
"""
INVALIDATED = 10


def shells(options: Namespace) -> Iterator[Figure]:
    size = options.size or 1000
    plan = {id: {"run": "true", "needs": each["needs"]} for id, each in graphs.chain(size).items()}
    loop, ours, whole = [], [], []
    for _ in range(options.repeats):
        with fresh(warm=True) as place:
            place.timed(sys.executable, "-c", LOOP.format(size=size))
            loop.append(place.printed())
            whole.append(place.run(plan))
            status = place.printed()
            if [node["attempts"] for node in status["nodes"].values()] != [1] * size:
                raise WrongRun("not every node had exactly one attempt")
            ours.append(status["seconds"])
    work, note = f'chain of {size:,} `run: "true"`', f"whole process {number(median(whole))} s"
    yield Figure(work, "a plain loop", loop)
    yield Figure(work, "replan", ours, base=median(loop), base_name="the loop", target=3, note=note)


def scale(options: Namespace) -> Iterator[Figure]:
    large = options.size or 100_000
    small = large // 10
    for shape in options.graphs or graphs.SHAPES:
        found = defaultdict(list)
        for size in [small, large] * options.repeats:
            graph = graphs.SHAPES[shape](size)
            with fresh(warm=True) as place:
                memory = Memory(place.server())
                taken = {"the command": place.run(calls(graph), watch=memory)}
                taken["the workflow"] = place.printed()["seconds"]
                verify(graph, place.folder)
                events, length = place.longest_history()
            taken |= {"ours": memory.ours, "server": memory.server, "events": events, "length": length / MB}
            for name, value in taken.items():
                found[size, name].append(value)
        work = f"{shape} of {large:,}"
        for clock in ("the command", "the workflow"):
            base = median(found[small, clock])
            yield Figure(work, clock, found[large, clock], "s", base, f"{small:,} nodes", 13, f"{number(base)} s")
        for subject, name, unit, target in (
            ("peak memory, replan", "ours", "MB", 1024),
            ("peak memory, the server", "server", "MB", None),
            ("longest history", "events", "events", 51_200),
            ("largest history", "length", "MB", 50),
        ):
            note = f"{number(max(found[small, name]))} with {small:,} nodes"
            yield Figure(work, subject, found[large, name], unit, target=target, note=note, worst=True)


def _mend(size: int) -> tuple[float, float]:
    """From a failure to its bridge's first node, by the history and by the nodes' own clocks."""
    graph = graphs.chain(size - INVALIDATED - 1)
    graph["broken"] = task(f"n{len(graph) // 2}")
    graph |= {f"after{n}": task("broken") for n in range(INVALIDATED)}
    plan = calls(graph)
    bridge = {"nodes": {"mend": call("mend"), "broken": call("broken") | {"needs": ["mend"]}}}
    plan["broken"] |= call("failure", "fail") | {"alternatives": [bridge]}
    with fresh(warm=True) as place:
        place.run(plan, "--id", "mended")
        mended = {"failure": graph["broken"], "mend": task("failure"), "broken": task("mend")}
        spans, at = verify(graph | mended, place.folder), {}
        for node, kind in (("broken", "attempt"), ("mend", "executing")):
            place.timed(REPLAN, "history", "mended", node, "--json")
            at[node] = next(entry["at"] for entry in place.printed() if entry["kind"] == kind)
    return at["mend"] - at["broken"], spans["mend"].began - spans["failure"].ended


def bridge(options: Namespace) -> Iterator[Figure]:
    large = options.size or 100_000
    small = min(1000, large // 2)
    rounds = [(_mend(small), _mend(large)) for _ in range(options.repeats)]
    for n, clock in enumerate(("by the history", "by the nodes' clocks")):
        base, samples = median(each[0][n] for each in rounds), [each[1][n] for each in rounds]
        work = f"failure to bridge in {large:,}"
        yield Figure(work, clock, samples, "s", base, f"{small:,} nodes", 2, f"{number(base)} s")


def siblings(options: Namespace) -> Iterator[Figure]:
    size = options.size or 2000
    quick, odd = graphs.fan_out(size + 1), f"n{size // 2}"
    others, fallback = defaultdict(list), []

    def measure(case: str, node: dict[str, object], more: graphs.Graph) -> dict[str, graphs.Span]:
        with fresh(warm=True) as place:
            place.run(calls(quick) | {odd: node})
            spans = verify(quick | more, place.folder)
        start = min(span.began for span in spans.values())
        others[case].append(max(spans[id].ended for id in quick if id != odd) - start)
        return spans

    for _ in range(options.repeats):
        measure("quick", call(odd), {})
        measure("slow", call(odd, seconds=2 * others["quick"][-1] + 1), {})
        spans = measure("failing", call("failure", "fail") | {"fallbacks": [call(odd)]}, {"failure": task()})
        fallback.append(spans[odd].began - spans["failure"].ended)
    work, base = f"{size:,} quick siblings", median(others["quick"])
    for case in ("slow", "failing"):
        note = f"{median(others[case]) - base:+.3f} s"
        yield Figure(work, f"beside one {case} node", others[case], "s", base, "beside a quick one", 1.2, note)
    yield Figure(work, "failure to fallback", fallback, target=0.25)
