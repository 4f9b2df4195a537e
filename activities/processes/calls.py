"""The worker's side of a Python call: in a host process, or in this one when that is where the function lives."""

import asyncio
import copy
import inspect
import os
import signal
import socket
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from replan.activities.processes.background import on_a_daemon_thread
from replan.activities.processes.control import POLL_SECONDS, Control
from replan.activities.processes.forks import Forks
from replan.activities.processes.invoke import STALE, Call, Return, invoke
from replan.activities.processes.keeper import signal_group
from replan.activities.processes.logs import Log, pump
from replan.planner.evidence import Fact

T = TypeVar("T")
Functions = Mapping[str, Callable[..., Any]]
"""The functions of a plan that was built in this process, by the names that the stored plan gives them."""
HOST = "replan.activities.processes.host"


class _TimedOut(BaseException):
    pass


@dataclass(frozen=True)
class Setting:
    """Where and how a call runs."""

    cwd: Path
    env: Mapping[str, str]
    """What it adds to the worker's environment."""
    deadline: float | None
    logs: Path


def is_importable(name: str) -> bool:
    return not name.startswith("<")


def _too_late(call: Call, *, runs_on: bool = False) -> Return:
    return Return(facts=[Fact(call.function, "a result in time", "timed out")], runs_on=runs_on)


class _Host:
    def __init__(self, forks: Forks, driver_lock: BinaryIO, greeting: object) -> None:
        ours, theirs = socket.socketpair()
        self.channel = Connection(ours.detach())
        (lifeline, self._lifeline), (self.stdout, stdout), (self.stderr, stderr) = (os.pipe() for _ in range(3))
        with theirs:
            forks.fork([theirs.fileno(), lifeline, stdout, stderr, driver_lock.fileno()])
        for fd in (lifeline, stdout, stderr):
            os.close(fd)
        self.channel.send(greeting)
        self._pid: int = self.channel.recv()

    def end(self) -> None:
        signal_group(self._pid, signal.SIGKILL)
        self.channel.close()
        for fd in (self._lifeline, self.stdout, self.stderr):
            os.close(fd)


class Calls:
    def __init__(
        self,
        control: Control,
        markers: Mapping[str, str],
        driver_lock: BinaryIO,
        import_path: Sequence[str],
        environment: Mapping[str, str],
        functions: Functions,
        forks: Forks | None = None,
    ) -> None:
        self._control = control
        self._markers = markers
        self._driver_lock = driver_lock
        self._greeting = list(import_path), dict(environment)
        self._functions = functions
        self._loop = asyncio.get_running_loop()
        self._idle: list[_Host] = []
        self.forks = forks or Forks(HOST)

    def call(self, call: Call, setting: Setting) -> Return | None:
        """None if the process died with no result."""
        if call.function in self._functions:
            return self.call_here(call, setting.deadline, lambda: setting.logs)
        logs = [Log(f"{setting.logs}/{name}", self._markers) for name in ("stderr", "stdout")]
        try:
            returned = self._call_in_host(call, setting, logs)
        except _TimedOut:
            returned = _too_late(call)
        finally:
            for log in logs:
                log.close()
        return returned and self._traced(returned, lambda: setting.logs)

    def call_here(self, call: Call, deadline: float | None, logs: Callable[[], Path]) -> Return:
        """For a function that lives in this process."""
        try:
            return self._traced(self._call_here(call, deadline), logs)
        except _TimedOut:
            return _too_late(call, runs_on=not inspect.iscoroutinefunction(self._functions[call.function]))

    def _traced(self, returned: Return, logs: Callable[[], Path]) -> Return:
        if returned.trace:
            with closing(Log(f"{logs()}/stderr", self._markers)) as log:
                log.write(returned.trace.encode(errors="replace"))
        return returned

    def close(self) -> None:
        while self._idle:
            self._idle.pop().end()

    def _obey(self, deadline: float | None) -> None:
        self._control.check(would_be_lost=True)
        if deadline and time.time() > deadline:
            raise _TimedOut

    def _call_here(self, call: Call, deadline: float | None) -> Return:
        def finish(coroutine: Awaitable[Any]) -> Any:
            return self._wait(asyncio.run_coroutine_threadsafe(coroutine, self._loop), deadline)  # type: ignore[arg-type]

        # Other nodes read the same values, and a function may change its arguments.
        if any(isinstance(value, dict | list) for value in (*call.arguments.values(), *call.offered.values())):
            call = replace(call, arguments=copy.deepcopy(call.arguments), offered=copy.deepcopy(call.offered))
        if not deadline or inspect.iscoroutinefunction(self._functions[call.function]):
            return invoke(self._functions.__getitem__, call, finish)
        return self._wait(on_a_daemon_thread(lambda: invoke(self._functions.__getitem__, call, finish)), deadline)

    def _wait(self, future: Future[T], deadline: float | None) -> T:
        try:
            while not wait([future], POLL_SECONDS).done:
                self._obey(deadline)
            return future.result()
        finally:
            future.cancel()

    def _call_in_host(self, call: Call, setting: Setting, logs: list[Log]) -> Return | None:
        host = self._take_host()
        pipes = {host.stderr: logs[0], host.stdout: logs[1]}
        returned: Return | None = None
        try:
            with suppress(EOFError, ConnectionError):
                host.channel.send((call, setting.cwd, setting.env))
                while pump(pipes, [host.channel.fileno()], POLL_SECONDS) is None:
                    self._obey(setting.deadline)
                returned = host.channel.recv()
            pump(pipes, (), 0)
        finally:
            if returned and returned != STALE:
                self._idle.append(host)
            else:
                host.end()
        return self._call_in_host(call, setting, logs) if returned == STALE else returned

    def _take_host(self) -> _Host:
        with suppress(IndexError):
            while pump({}, [(host := self._idle.pop()).channel.fileno()], 0) is not None:
                host.end()  # It died while it was idle.
            return host
        return _Host(self.forks, self._driver_lock, self._greeting)
