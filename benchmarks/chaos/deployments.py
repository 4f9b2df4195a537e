"""What is struck: each deployment drives runs, and names its parts with the faults that each can suffer."""

import os
import random
import signal
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import replan
from benchmarks.chaos import ROOT
from benchmarks.chaos.disk import fill, small_disk
from replan.activities.home import is_held
from replan.planner.errors import EngineError
from support.cli import REPLAN, until
from support.topology import Part, Topology

LEASE = 3
_PAST_THE_LEASE = 9
"""Others look after Temporal's 5 s without a heartbeat, and look again 2.5 s later."""
_AWAKE_SECONDS = 2

Answer = tuple[str, dict[str, Any]]
"""An escalation's id, and the options of `resolve`."""


@dataclass
class Target:
    name: str
    faults: dict[str, tuple[int, Callable[[random.Random], object]]]
    """Each kind's weight, and what strikes and then heals."""
    gap: float
    """The mean of the seconds between its faults."""
    where: Callable[[], str | None] = lambda: None
    """Only work with this WHERE makes a fault count. With None, any work does."""
    mend: Callable[[], object] = lambda: None
    """What a supervisor would do."""


def _short(draw: random.Random) -> float:
    return draw.uniform(0.1, 1.2)


def _pause(part: Part, seconds: float, family: bool = True) -> None:
    part.pause(family)
    time.sleep(seconds)
    part.resume()


def _disk(folder: Path) -> list[Target]:
    if not folder.is_mount():
        print("no tmpfs can be mounted here, so no disk is filled", file=sys.stderr)
        return []
    return [Target("disk", {"disk full": (1, lambda draw: fill(folder, draw.uniform(0.3, 2.5)))}, 12)]


class Pool:
    """Two workers with a home each, PostgreSQL and a separate server. All keep their state on the small disk."""

    slots = 6

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        disk = stack.enter_context(small_disk(folder / "disk"))
        topology = stack.enter_context(Topology(folder, disk=disk))
        os.environ.update(topology.env, REPLAN_WORKERS="always", REPLAN_HOME=str(folder / "home"))
        options = "--lease", str(LEASE), "--grace", "1"
        workers = {name: topology.worker(name, *options, env={"WHERE": name}, wait=False) for name in "ab"}
        self._awake = {name: time.time() for name, worker in workers.items() if worker.ready()}
        self.targets = [self._worker(*each) for each in workers.items()]
        self.targets += [self._service("server", topology.temporal), self._service("database", topology.database)]
        self.targets += _disk(disk)

    @staticmethod
    def _mend(part: Part) -> None:
        if not part.running:
            with suppress(AssertionError):  # It cannot start while the disk is full, or the database is away.
                part.start()

    def _worker(self, name: str, part: Part) -> Target:
        def pause(seconds: float, draw: random.Random) -> None:
            self._awake[name] = float("inf")
            _pause(part, seconds, draw.random() < 0.5)
            self._awake[name] = time.time()

        faults = {
            "worker paused": (10, lambda draw: pause(_short(draw), draw)),
            "worker paused past its lease": (2, partial(pause, _PAST_THE_LEASE)),
            "worker killed": (3, lambda _: part.kill(family=False)),
            "worker killed with its commands": (2, lambda draw: (part.kill(), time.sleep(draw.choice([0, 6])))),
            "worker stopped": (1, lambda _: part.stop()),
        }
        return Target(name, faults, 3, lambda: name, partial(self._mend, part))

    def _service(self, name: str, part: Part) -> Target:
        faults = {
            f"{name} paused": (10, lambda draw: _pause(part, _short(draw))),
            f"{name} paused past the lease": (1, lambda _: _pause(part, 2 * LEASE)),
            f"{name} killed": (3, lambda _: part.kill()),
        }
        return Target(name, faults, 5, mend=partial(self._mend, part))

    def await_sleepers(self) -> None:
        """A paused worker may yet launch what it has claimed, so a person waits until each has been awake."""
        for name in self._awake:
            until(lambda name=name: time.time() - self._awake[name] > _AWAKE_SECONDS, 600)

    def drive(self, slot: int, workspace: Path, answer: Answer | None) -> None:
        try:
            if answer:
                replan.resolve(workspace.name, answer[0], **answer[1])
            else:
                replan.Plan.load(workspace / "plan.json").run(id=workspace.name)
        except (replan.BadInput, EngineError) as error:  # No worker is up, say. A user would try again.
            with (workspace / "command.log").open("a") as log:
                print(time.time(), error, file=log)
            time.sleep(0.5)


class Commands:
    """Each run is driven by a command of its own, which is given again whenever it has ended."""

    slots = 1

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self._parts: dict[int, Part] = {}
        self._closed = False
        stack.callback(self._close)
        self.targets = [
            Target(f"slot {slot}", self._faults(slot), 1.5, partial(self._where, slot)) for slot in range(self.slots)
        ]

    def _faults(self, slot: int) -> dict[str, Any]:
        return {"worker killed": (3, lambda _: self._parts[slot].kill(family=False))}

    def _where(self, slot: int) -> str:
        part = self._parts.get(slot)
        return part.options["env"]["WHERE"] if part and part.running else "nowhere"

    def _close(self) -> None:
        self._closed = True
        for part in self._parts.values():
            part.kill()

    def await_sleepers(self) -> None:
        """A command that has asked for a person has ended."""

    def command(self, workspace: Path, answer: Answer | None) -> list[str]:
        raise NotImplementedError

    def drive(self, slot: int, workspace: Path, answer: Answer | None) -> None:
        if self._closed:
            raise SystemExit
        env = os.environ | {"WHERE": f"{slot}.{time.monotonic_ns()}", "PYTHONPATH": str(ROOT)}
        part = Part(self.command(workspace, answer), workspace / "command.log", cwd=workspace, env=env)
        self._parts[slot] = part.start(wait=False)
        if (code := part.process.wait()) == 0:
            (workspace / "done").touch()
        elif code > 0:
            time.sleep(0.3)


class Peer(Commands):
    def __init__(self, folder: Path, stack: ExitStack, engine: str, python: str) -> None:
        super().__init__(folder, stack)
        self._command = [python, "-m", "benchmarks.chaos.peer", engine]

    def command(self, workspace: Path, answer: Answer | None) -> list[str]:
        return self._command


class OnlyKilled(Commands):
    """The command as its own worker, with SQLite and the embedded server, under the kills that the peers get."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        os.environ["REPLAN_HOME"] = str(folder / "home")
        self._server = folder / "home" / "temporal" / "server.lock"
        stack.callback(self._retire)
        super().__init__(folder, stack)

    def _retire(self) -> None:
        """Without this file, the warden stops the server."""
        self._server.with_name("users.lock").unlink(missing_ok=True)
        until(lambda: not is_held(self._server))

    def command(self, workspace: Path, answer: Answer | None) -> list[str]:
        if not answer:
            return [REPLAN, "run", "plan.json", "--id", workspace.name]
        ((option, value),) = answer[1].items()
        return [REPLAN, "resolve", workspace.name, answer[0], f"--{option}", *[value] * (option == "run")]


class Alone(OnlyKilled):
    """The same under every fault, with several runs in one home on the small disk."""

    slots = 3

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        super().__init__(disk := stack.enter_context(small_disk(folder / "disk")), stack)
        faults = {
            "server paused": (3, lambda draw: self._strike_server(signal.SIGSTOP, _short(draw))),
            "server killed": (1, lambda _: self._strike_server(signal.SIGKILL, 0)),
        }
        self.targets += [Target("server", faults, 5, lambda: None if self._server_pid() else "nowhere"), *_disk(disk)]

    def _server_pid(self) -> int:
        return int(self._server.read_text() or 0) if is_held(self._server) else 0

    def _strike_server(self, number: int, seconds: float) -> None:
        if pid := self._server_pid():
            with suppress(ProcessLookupError):
                os.kill(pid, number)
                time.sleep(seconds)
                os.kill(pid, signal.SIGCONT)

    def _faults(self, slot: int) -> dict[str, Any]:
        return super()._faults(slot) | {
            "worker paused": (8, lambda draw: _pause(self._parts[slot], _short(draw), draw.random() < 0.5)),
            "worker paused past its heartbeat": (2, lambda _: _pause(self._parts[slot], 5, family=False)),
            "worker killed with its commands": (2, lambda _: self._parts[slot].kill()),
            "worker stopped": (1, lambda _: self._parts[slot].stop()),
        }
