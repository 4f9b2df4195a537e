"""A quest with a trivial gate, worked to its end over MCP by a scripted agent: python -m benchmarks.quest"""

import asyncio
import compileall
import json
import sys
import time
from argparse import ArgumentParser
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from statistics import mean, median, quantiles
from typing import Any

import psutil
from mcp import Client, StdioServerParameters

from benchmarks.speed.figures import HEADER, Figure
from benchmarks.speed.graphs import WrongRun
from benchmarks.speed.place import MB, REPLAN, Place, fresh

BARE = (sys.executable, "-c", "import temporalio.client, sqlmodel")
GATE = {"prompt": "Repeat ${{ item.n }}", "example": {"n": "0"}, "post": {"expr": "output.n == item.n"}}
WINDOW = 200


def scan(place: Place, id: str, items: int) -> float:
    (place.folder / "gate.json").write_text(json.dumps(GATE))
    (place.folder / "items.jsonl").write_text("".join(f'{{"n": "{n}"}}\n' for n in range(items)))
    return place.timed(REPLAN, "quest", "scan", "items.jsonl", "--gate", "gate.json", "--id", id)


async def work_through(place: Place, items: int) -> dict[str, list[float]]:
    """The milliseconds of each call, as the client sees them."""
    spent = defaultdict(list)
    server = StdioServerParameters(command=REPLAN, args=["mcp", "--quest", "large"], env=place.env, cwd=place.folder)
    async with Client(server) as client:

        async def call(name: str, **arguments: Any) -> Any:
            start = time.perf_counter()
            result = await client.call_tool(f"quest_{name}", {"quest": "large", **arguments})
            spent[name].append(1000 * (time.perf_counter() - start))
            if result.is_error:
                raise WrongRun(str(result.content))
            return result.structured_content

        for left in reversed(range(items)):
            turn = await call("next")
            judged = await call("submit", item=turn["item"], data=turn["fields"])
            if (judged["verdict"], judged["remaining"]) != ("PASS", left):
                raise WrongRun(f"with {left} to remain, the gate said {judged}")
        ended = await client.call_tool("run_status", {"run": "large", "wait": 50})
    if (status := (ended.structured_content or {}).get("status")) != "verified":
        raise WrongRun(f"every item passed, and the run is {status}")
    return spent


def over_mcp(place: Place, items: int) -> Iterator[Figure]:
    work, window = f"{items:,} items over MCP", min(WINDOW, items // 2)
    yield Figure(work, "`scan`", [scan(place, "large", items)])
    for name, all_calls in asyncio.run(work_through(place, items)).items():
        first, last = all_calls[:window], all_calls[-window:]
        for which, calls in (("first", first), ("last", last)):
            p99 = f"p99 {quantiles(calls, n=100, method='inclusive')[-1]:.1f} ms"
            yield Figure(work, f"`{name}`, {which} {window}", calls, "ms", target=50, note=p99)
        yield Figure(work, f"`{name}`, last to first", last, "ms", median(first), "the first", target=1.3)
        slowest = f"with continue-as-new; the slowest took {max(all_calls):,.0f} ms"
        yield Figure(work, f"`{name}`, mean of all", [mean(all_calls)], "ms", note=slowest)
    size = sum(file.stat().st_size for file in (place.home.path / "ledger").iterdir())
    yield Figure(work, "the ledger, with its log", [size / MB], "MB")


def from_the_cli(place: Place, items: int, repeats: int) -> Iterator[Figure]:
    """On a second quest of the same size, with its engine up."""
    scan(place, "shell", items)
    spent = defaultdict(list)
    for _ in range(min(repeats, items - 1)):
        spent["bare"].append(place.timed(*BARE))
        spent["next"].append(place.timed(REPLAN, "quest", "next", "shell", "--json"))
        answer = (turn := place.printed())["item"], "--data", json.dumps(turn["fields"])
        spent["submit"].append(place.timed(REPLAN, "quest", "submit", "shell", *answer))
    work = f"{items:,} items from the CLI"
    yield Figure(work, "bare Python", spent["bare"])
    for name in ("next", "submit"):
        yield Figure(work, f"`{name}`", spent[name], base=median(spent["bare"]), base_name="bare Python", target=1.5)
    place.timed(REPLAN, "cancel", "shell")


def stop_engines(place: Place) -> None:
    for process in psutil.process_iter(["cmdline", "environ"]):
        ours = (process.info["environ"] or {}).get("REPLAN_HOME") == str(place.home.path)
        if ours and "resume" in process.info["cmdline"]:
            with suppress(psutil.NoSuchProcess):
                process.terminate()


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=15, help="of each command from the CLI")
    options = parser.parse_args()
    if options.items < 4 or options.repeats < 1:
        parser.error("give at least 4 items and 1 repeat")
    for package in ("replan", "replan.planner", "replan.activities", "replan.workflows"):
        compileall.compile_dir(sys.modules[package].__path__[0], quiet=1)
    print(HEADER)
    with fresh(warm=True) as place:
        try:
            for figures in (over_mcp(place, options.items), from_the_cli(place, options.items, options.repeats)):
                for figure in figures:
                    print(figure.line(), flush=True)
        finally:
            stop_engines(place)


if __name__ == "__main__":
    main()
