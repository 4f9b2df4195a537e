"""A process that calls a plan's functions, one at a time.

Having the process to itself gives a call its own folder, environment and logs, and lets a time-out end it.
A host dies with its worker. It holds the run's driver lock, so no new worker starts while it still acts.
"""

import asyncio
import importlib
import os
import pickle
import signal
import sys
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import copy_context
from functools import cache, reduce
from multiprocessing.connection import Connection
from typing import Any

from pydantic_core import to_json

from replan.activities.processes.invoke import STALE, Return, invoke, too_large, validated
from replan.planner.evidence import Fact

importing = False
"""True while a module is being imported for the sake of its functions."""


@cache
def find(name: str) -> Callable[..., Any]:
    global importing
    module, _, path = name.partition(":")
    importlib.invalidate_caches()  # An earlier node may have written the module.
    importing = True
    try:
        loaded = importlib.import_module(module.removesuffix(".py").replace("/", "."))
    finally:
        importing = False
    if not hasattr(loaded, first := path.partition(".")[0]):
        raise AttributeError(f"{getattr(loaded, '__file__', module)} has no attribute '{first}'")
    return reduce(getattr, path.split("."), loaded)  # type: ignore[return-value]


class _Loaded:
    """The plan's own modules that this process has loaded. A check must never judge code that has since changed."""

    def __init__(self, folders: list[str]) -> None:
        self._folders = tuple(os.path.join(folder, "") for folder in folders)
        self._count = 0
        self._stamps: dict[str, object] = {}

    def note(self) -> None:
        if self._count != len(sys.modules):
            self._count = len(sys.modules)
            files = (
                vars(module).get("__file__") for module in list(sys.modules.values()) if hasattr(module, "__dict__")
            )
            for file in files:
                if isinstance(file, str) and file.startswith(self._folders) and "site-packages" not in file:
                    self._stamps.setdefault(file, _stamp(file))

    def changed(self) -> bool:
        return any(_stamp(file) != stamp for file, stamp in self._stamps.items())


def _stamp(file: str) -> object:
    with suppress(OSError):
        found = os.stat(file)
        return found.st_mtime_ns, found.st_size, found.st_ino
    return None


def main() -> None:
    """One call inside the sandbox. It comes on stdin, and its result leaves as JSON on stdout."""
    sys.path[:0], call = pickle.load(sys.stdin.buffer)
    result = os.dup(1)
    os.dup2(2, 1)
    os.write(result, to_json(invoke(find, call, asyncio.run)))  # type: ignore[arg-type]


def _die_with_worker(lifeline: int) -> None:
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)


def prepare() -> None:
    """pydantic loads much at its first validation, so that is done before hosts are forked."""
    validated(too_large)


def serve(fds: list[int]) -> None:
    channel, lifeline, stdout, stderr, _driver_lock = fds
    os.dup2(stdout, 1)
    os.dup2(stderr, 2)
    sys.stdout = open(1, "w", buffering=1, errors="backslashreplace")  # noqa: SIM115
    threading.Thread(target=_die_with_worker, args=[lifeline], daemon=True).start()
    worker = Connection(channel)
    folders, environment = worker.recv()
    sys.path[:0], sys.argv, loaded = folders, [""], _Loaded(folders)
    sys.dont_write_bytecode = True  # A .pyc hides an edit that keeps the size and falls in the same second.
    os.environ.clear()
    os.environ.update(environment)
    worker.send(os.getpid())
    loop = asyncio.Runner()

    def finish(coroutine: Awaitable[Any]) -> Any:
        return loop.run(coroutine, context=copy_context())  # type: ignore[arg-type]

    with suppress(EOFError):
        while True:
            call, cwd, extra = worker.recv()
            if loaded.changed():
                worker.send(STALE)
                break
            try:
                os.chdir(cwd)
                os.environ.update(extra)
                returned = invoke(find, call, finish)
            except (OSError, ValueError) as error:
                returned = Return(facts=[Fact(call.function, "a call that can start", str(error))])
            for name in extra:
                os.environ.pop(name, None)
            os.environ.update({name: environment[name] for name in extra if name in environment})
            loaded.note()
            sys.stdout.flush()
            sys.stderr.flush()
            worker.send(returned)
    os.killpg(0, signal.SIGKILL)
