"""The homes that are read. Each has a folder of its own, with a run named `it` and that run's plan."""

import asyncio
import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import replan
from benchmarks.speed import graphs
from benchmarks.speed.graphs import WrongRun
from benchmarks.speed.place import REPLAN, Place, call, calls

RUN = "it"
_WAITING = 3
Nodes = dict[str, dict[str, Any]]


def _chain(size: int) -> Nodes:
    return calls(graphs.chain(size))


def _layers(size: int) -> Nodes:
    """One node, nine tenths of the way down, fails."""
    nodes, broken = calls(graphs.layers(size)), f"n{size * 9 // 10}"
    nodes[broken] |= call(broken, "fail")
    return nodes


def _for_each(size: int) -> Nodes:
    """One item fails its check."""
    each = call("${{ string(item) }}") | {"for_each": list(range(size)), "post": [{"expr": f"item != {size // 2}"}]}
    return {"n": each, "after": call("after") | {"needs": ["n"]}}


def _bulky() -> Nodes:
    """Twenty nodes, each with 7 MB of output and 23 MB of logs. A last one fails."""
    nodes = {f"n{n}": {"run": "seq 1000000; seq 3000000 >&2"} for n in range(20)}
    return nodes | {"last": {"run": "seq 3000000; false", "needs": list(nodes)}}


@dataclass(frozen=True)
class Case:
    name: str
    nodes: Callable[[], Nodes]
    node: str
    """The one that is asked about."""
    waits: bool = True
    """Whether its run has an open escalation."""
    others: int = 0
    """How many small runs share its home. One in twenty of them waits."""


CASES = (
    Case("small", partial(_layers, 20), "n10"),
    *(
        case
        for size in (10_000, 100_000)
        for case in (
            Case(f"chain-{size // 1000}k", partial(_chain, size), f"n{size // 2}", waits=False),
            Case(f"for_each-{size // 1000}k", partial(_for_each, size), f"n[{size // 3}]"),
            Case(f"layers-{size // 1000}k", partial(_layers, size), f"n{size // 2}"),
        )
    ),
    Case("bulky", _bulky, "n10"),
    Case("2k-runs", partial(_layers, 20), "n10", others=2000),
)


@contextmanager
def inside(place: Place) -> Iterator[None]:
    """The Python API then uses this place's home."""
    with patch.dict(os.environ, place.env, clear=True):
        yield


def prepared(case: Case, root: Path) -> Place:
    folder = root / case.name
    if (done := folder / "prepared").exists():
        return Place(folder)
    print(f"making {case.name}", file=sys.stderr)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    place = Place(folder)
    try:
        with inside(place):
            asyncio.run(_crowd(place, case.others))
        place.write(case.nodes())
        with place.started(REPLAN, "run", "plan.json", "--quiet", "--id", RUN) as process:
            if process.wait() != _WAITING * case.waits:
                raise WrongRun(f"{case.name} ended with {process.returncode}: {(folder / 'stderr').read_text()}")
    finally:
        place.stop_server()
    done.touch()
    return place


async def _crowd(place: Place, runs: int) -> None:
    few, workspace = asyncio.Semaphore(4), place.folder / "others"
    workspace.mkdir()

    async def one(number: int) -> None:
        plan = replan.Plan(f"Small run {number}")
        plan.add("a", call=os.getpid)
        plan.add("b", call=os.getpid, needs=["a"], post=[{"expr": json.dumps(number % 20 > 0)}])
        async with few:
            await plan.arun(id=f"other-{number}", workspace=workspace)

    await asyncio.gather(*map(one, range(runs)))
