"""A workspace with a home of its own, in which commands are run and timed."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from benchmarks.speed import nodes
from benchmarks.speed.graphs import Graph, WrongRun
from replan.activities.home import Home, is_held, lock
from replan.workflows.embedded.server import EmbeddedServer

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "build" / "bench"
"""Not the system's folder for temporary files: that may be in memory, where a sync costs nothing."""
REPLAN = str(Path(sys.executable).with_name("replan"))
MB = 1 << 20
_MOST_SECONDS = 1800


def call(node: str, function: str = "work", **arguments: float) -> dict[str, Any]:
    return {"call": f"nodes:{function}", "with": {"node": node, **arguments}}


def calls(graph: Graph, **keys: object) -> dict[str, dict[str, Any]]:
    """The graph as the nodes of a plan file."""
    return {id: call(id, seconds=task["seconds"]) | {"needs": task["needs"], **keys} for id, task in graph.items()}


class Place:
    def __init__(self, folder: Path) -> None:
        self.folder, self.home = folder, Home(folder / "home")
        self._server = self.home.folder("temporal")
        shutil.copy(nodes.__file__, folder)
        settings = ("REPLAN_", "TEMPORAL_", "DBOS_", "LANGSMITH_", "LANGCHAIN_")  # They could name other servers.
        self.env = {k: v for k, v in os.environ.items() if k == "REPLAN_TEMPORAL_BIN" or not k.startswith(settings)}
        self.env |= {"REPLAN_HOME": str(self.home.path), "PYTHONPATH": str(ROOT)}

    @contextmanager
    def started(self, *command: str) -> Iterator[subprocess.Popen[bytes]]:
        with (self.folder / "stdout").open("wb") as out, (self.folder / "stderr").open("wb") as err:
            process = subprocess.Popen(command, cwd=self.folder, env=self.env, stdout=out, stderr=err)
        try:
            yield process
        finally:
            process.kill()
            process.wait()

    def timed(self, *command: str, watch: Callable[[int], None] | None = None) -> float:
        """Seconds from the start of a process to its exit. `watch` is given its id four times a second."""
        start = time.perf_counter()
        with self.started(*command) as process, ThreadPoolExecutor(1) as waiter:
            # A wait with a time-out polls, and would add up to 50 ms.
            ended = waiter.submit(lambda: (process.wait(), time.perf_counter())[1])
            try:
                while not wait([ended], 0.25).done and time.perf_counter() - start < _MOST_SECONDS:
                    if watch:
                        watch(process.pid)
            finally:
                process.kill()
        if process.returncode:
            said = (self.folder / "stderr").read_text()[-2000:]
            raise WrongRun(f"`{' '.join(command[1:])}` ended with {process.returncode}: {said}")
        return ended.result() - start

    def printed(self) -> Any:
        """The last command's output, as JSON."""
        return json.loads((self.folder / "stdout").read_text().splitlines()[-1])  # A peer may log above it.

    def write(self, plan: dict[str, Any]) -> None:
        (self.folder / "plan.json").write_text(json.dumps({"nodes": plan}))
        (self.folder / nodes.LOG).unlink(missing_ok=True)

    def run(self, plan: dict[str, Any], *options: str, watch: Callable[[int], None] | None = None) -> float:
        self.write(plan)
        return self.timed(REPLAN, "run", "plan.json", "--quiet", "--json", *options, watch=watch)

    def warm(self) -> float:
        """Run one node, which leaves the server up."""
        return self.run({"a": {"run": "true"}})

    def server(self) -> psutil.Process:
        return psutil.Process(int((self._server / "server.lock").read_text()))

    def stop_server(self) -> None:
        """The warden stops it once this file is gone, and then leaves."""
        (self._server / "users.lock").unlink(missing_ok=True)
        if is_held(self._server / "warden.lock"):
            lock(self._server / "warden.lock").close()

    def longest_history(self) -> tuple[int, int]:
        """The most events and the most bytes that any workflow of this home has had."""

        async def ask() -> tuple[int, int]:
            async with EmbeddedServer(self.home, {}) as server:
                client = server.client
                handles = [client.get_workflow_handle(w.id, run_id=w.run_id) async for w in client.list_workflows()]
                found = [(await handle.describe()).raw_info for handle in handles]
            return max(each.history_length for each in found), max(each.history_size_bytes for each in found)

        return asyncio.run(ask())


class Memory:
    """Peaks of proportional set size, in MB: of a command with all its descendants, and of a server."""

    def __init__(self, server: psutil.Process) -> None:
        self.ours = self.server = 0.0
        self._server = server

    def __call__(self, pid: int) -> None:
        with suppress(psutil.NoSuchProcess):
            command = psutil.Process(pid)
            self.ours = max(self.ours, sum(map(_megabytes, [command, *command.children(recursive=True)])))
        self.server = max(self.server, _megabytes(self._server))


def _megabytes(process: psutil.Process) -> float:
    with suppress(psutil.NoSuchProcess, psutil.AccessDenied):  # It is ending.
        return process.memory_full_info().pss / MB
    return 0


@contextmanager
def fresh(warm: bool = False) -> Iterator[Place]:
    WORK.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        place = Place(Path(folder))
        try:
            if warm:
                place.warm()
            yield place
        finally:
            place.stop_server()
