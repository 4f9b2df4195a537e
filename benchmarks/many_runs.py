"""Rounds of many runs at once on two workers, and what each worker holds afterwards: python -m benchmarks.many_runs

Every run has a node that waits until all runs have one waiting, so they are in flight together.
"""

import argparse
import asyncio
import json
import os
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil
from loguru import logger

import replan
from replan.activities.home import lock

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.cli import until
from support.topology import Topology, Worker

_COUNTING = """
import collections, gc, json, os, signal
def count(*_):
    gc.collect()
    kinds = collections.Counter(type(each).__qualname__ for each in gc.get_objects())
    with open("counting", "w") as file:
        json.dump(kinds, file)
    os.rename("counting", f"objects-{os.getpid()}")
signal.signal(signal.SIGUSR1, count)
from replan.cli.main import main; main()
"""
_REST_SECONDS = 8
"""A worker closes a run 5 s after its last lane."""
_PLAN = {
    "first": {"run": "echo $REPLAN_RUN >> arrived; flock --shared gate true"},
    "each": {"needs": "first", "for_each": [0, 1], "run": "echo $REPLAN_RUN $REPLAN_NODE >> effects"},
    "last": {"needs": "each", "call": "os:getpid", "post": [{"expr": "output > 0"}]},
}


def holdings(worker: Worker) -> tuple[dict[str, int], dict[str, int]]:
    """Its totals, and its Python objects by type."""
    process = psutil.Process(worker.process.pid)
    totals = {"rss_mb": process.memory_info().rss >> 20, "threads": process.num_threads()}
    totals |= {"descriptors": process.num_fds(), "children": len(process.children(recursive=True))}
    os.kill(process.pid, signal.SIGUSR1)
    until((file := worker.log.with_name(f"objects-{process.pid}")).exists)
    kinds = json.loads(file.read_text())
    file.unlink()
    return totals | {"objects": sum(kinds.values()), "workflows": kinds.get("RunWorkflow", 0)}, kinds


async def one_round(workspace: Path, runs: int) -> None:
    workspace.mkdir()
    (workspace / "plan.json").write_text(json.dumps({"nodes": _PLAN}))
    (arrived := workspace / "arrived").touch()
    plan, ids = replan.Plan.load(workspace / "plan.json"), [f"{workspace.name}-{n}" for n in range(runs)]
    few = asyncio.Semaphore(8)

    async def start(id: str) -> None:
        """The workers have the run, so it needs no follower once it has begun."""
        async with few, asyncio.timeout(120):
            following = asyncio.create_task(plan.arun(id=id))
            while id not in arrived.read_text().split():
                if (await asyncio.wait([following], timeout=0.1))[0]:
                    raise RuntimeError(f"{id} came back early, {following.result().status}")
            following.cancel()

    with lock(workspace / "gate"):
        await asyncio.gather(*map(start, ids))
    for id in ids:
        assert (await replan.aresume(id)).status == "verified", id
    effects = sorted((workspace / "effects").read_text().splitlines())
    assert effects == sorted(f"{id} each[{n}]" for id in ids for n in (0, 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    logger.remove()
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="replan-many-") as folder, Topology(folder) as topology:
        os.environ.update(topology.env, REPLAN_HOME=f"{folder}/home", REPLAN_WORKERS="always")
        program, slots = (sys.executable, "-P", "-c", _COUNTING), str(given.runs)
        workers = [topology.worker(name, "--slots", slots, program=program) for name in "ab"]
        before = Counter(holdings(workers[0])[1])
        for number in range(1, given.rounds + 1):
            began = time.monotonic()
            asyncio.run(one_round(Path(folder, f"round{number}"), given.runs))
            figures = {"round": number, "verified": given.runs, "seconds": round(time.monotonic() - began)}
            time.sleep(_REST_SECONDS)
            (a, kinds), (b, _) = map(holdings, workers)
            grown, before = Counter(kinds) - before, Counter(kinds)
            print(json.dumps(figures | {"a": a, "b": b, "grown in a": dict(grown.most_common(6))}), flush=True)


if __name__ == "__main__":
    main()
