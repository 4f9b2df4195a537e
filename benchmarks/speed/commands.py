"""The rows that time commands as a person waits for them: starting, reading and resuming."""

import shutil
import sys
import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Iterator
from statistics import median

from benchmarks.speed import graphs
from benchmarks.speed.figures import Figure
from benchmarks.speed.graphs import WrongRun, read_log, verify
from benchmarks.speed.nodes import LOG
from benchmarks.speed.place import REPLAN, WORK, Place, calls, fresh

BARE = (sys.executable, "-c", "import temporalio.worker, sqlmodel")
SLOTS = 16


def _cold(place: Place) -> float:
    place.stop_server()
    seconds = place.run(calls(graph := graphs.chain(1)))
    verify(graph, place.folder)
    return seconds


def _beside_bare_python(
    work: str, place: Place, repeats: int, cases: dict[str, tuple[Callable[[], float], float | None]]
) -> Iterator[Figure]:
    bare, found = [], defaultdict(list)
    for _ in range(repeats):
        bare.append(place.timed(*BARE))
        for name, (measure, _) in cases.items():
            found[name].append(measure())
    yield Figure(work, "bare Python", bare)
    for name, (_, target) in cases.items():
        yield Figure(work, name, found[name], base=median(bare), base_name="bare Python", target=target)


def start(options: Namespace) -> Iterator[Figure]:
    def first() -> float:
        with fresh() as new:
            return _cold(new)

    with fresh(warm=True) as place:
        cases = {
            "`--help`": (lambda: place.timed(REPLAN, "--help"), 1 / 3),
            "`run` of one node, cold": (lambda: _cold(place), 2.5),
            "the same, server warm": (lambda: place.run(calls(graphs.chain(1))), None),
            "the same, in a new home": (first, None),
        }
        yield from _beside_bare_python("starting", place, options.repeats, cases)


def reading(options: Namespace) -> Iterator[Figure]:
    size = options.size or 100_000
    folder, graph = WORK / f"reading-{size}", graphs.layers(size)
    if not (kept := options.reuse and folder.exists()):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
    place = Place(folder)
    if not kept:
        try:
            place.run(calls(graph), "--id", "large")
        finally:
            place.stop_server()
    verify(graph, folder)
    cases = {
        "`status`": (lambda: place.timed(REPLAN, "status", "large"), 1.5),
        "`history NODE`": (lambda: place.timed(REPLAN, "history", "large", f"n{size // 2}"), 1.5),
    }
    yield from _beside_bare_python(f"reading a run of {size:,}", place, options.repeats, cases)


def _kill_and_resume(place: Place, graph: graphs.Graph, server_too: bool, delay: float) -> float:
    place.write(calls(graph, effect="idempotent"))
    (log := place.folder / LOG).touch()
    with place.started(REPLAN, "run", "plan.json", "--quiet", "--id", "killed") as worker:
        while log.read_bytes().count(b"\n") < len(graph) // 3 and worker.poll() is None:
            time.sleep(0.02)
        time.sleep(delay)
        worker.kill()
    if server_too:
        place.server().kill()
    resumed = time.time()
    place.timed(REPLAN, "resume", "killed", "--quiet")
    verify(graph, place.folder, repeats=SLOTS)
    # A helper may begin one more call in the moment before it learns that its worker is gone.
    if not (later := [span.began - resumed for _, span in read_log(place.folder) if span.began > resumed + 0.1]):
        raise WrongRun("every node had run before the kill; use a larger size")
    return min(later)


def resume(options: Namespace) -> Iterator[Figure]:
    size = options.size or 10_000
    plans = {"small": graphs.chain(15, seconds=0.1), "busy": graphs.layers(size)}
    for name in options.graphs or plans:
        cold, found = [], defaultdict(list)
        for round in range(options.repeats):
            for victims in ("the worker", "the worker and the server"):
                with fresh(warm=True) as place:
                    cold.append(_cold(place))
                    found[victims].append(_kill_and_resume(place, plans[name], "server" in victims, 0.04 * (round % 5)))
        for victims, samples in found.items():
            work, target = f"`resume`, {len(plans[name]):,} nodes", median(cold) + 1
            yield Figure(work, f"after `kill -9` of {victims}", samples, target=target, worst=True)
