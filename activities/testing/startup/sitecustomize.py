"""Hands a Python that is about to run pytest or unittest over to the watcher, before any of the project's code loads.

Every Python that a sandboxed check starts runs this, so it imports little, and keeps to Python 3.8.
"""

from __future__ import annotations

import os
import sys


def _place_of_runner(argv: list[str]) -> int | None:
    script = next((place for place in range(1, len(argv)) if not argv[place].startswith("-")), 0)
    if script and argv[script - 1] != "-c" and os.path.basename(argv[script]) in ("pytest", "py.test"):
        return script
    modules = (place for place in range(2, len(argv)) if argv[place - 1] == "-m")
    return next((place for place in modules if argv[place] in ("pytest", "unittest")), None)


def _start() -> None:
    with open("/proc/self/cmdline", "rb") as file:
        argv = [sys.executable, *map(os.fsdecode, file.read().split(b"\0")[1:-1])]
    watcher, place = os.environ.get("REPLAN_WATCHER", "").splitlines(), _place_of_runner(argv)
    if watcher and place and not {"-h", "--help", "-V", "--version"} & set(argv[place:]):
        os.execv(watcher[0], [*watcher, str(place), *argv])

    from importlib.machinery import PathFinder

    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    if (theirs := PathFinder.find_spec(__name__)) and theirs.loader:  # Some installations depend on their own.
        from importlib.util import module_from_spec

        sys.modules[__name__] = module_from_spec(theirs)
        theirs.loader.exec_module(sys.modules[__name__])


if __name__ == "sitecustomize":
    _start()
