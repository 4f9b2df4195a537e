"""Starting helper processes in about a millisecond.

A worker has threads and gRPC, so it cannot fork safely, and a new Python takes tens of milliseconds.
So a small process imports a helper's module once, and forks whenever the worker sends it file descriptors.
"""

import os
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Sequence
from importlib import import_module
from typing import Any


def python(module: str, *arguments: str) -> list[str]:
    """A command that calls `module.main` in this Python, with this process's import path and no other."""
    code = f"import sys; sys.path[:] = {[p for p in sys.path if p]!r}; from {module} import main; main()"
    return [sys.executable, "-P", "-c", code, *arguments]


class Forks:
    """The worker's side. `module.serve(fds)` runs in each new process, after one `module.prepare()` if there is one."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._turn = threading.Lock()
        self._parent: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def warm(self) -> socket.socket:
        with self._turn:
            if self._parent and self._parent[0].poll() is not None:
                self._parent[1].close()
                self._parent = None
            if not self._parent:
                ours, theirs = socket.socketpair()
                with theirs:
                    command = python(__name__, self._module)
                    quiet: Any = subprocess.DEVNULL
                    process = subprocess.Popen(
                        command, stdin=theirs.fileno(), stdout=quiet, stderr=quiet, start_new_session=True
                    )
                self._parent = process, ours
            return self._parent[1]

    def fork(self, fds: Sequence[int]) -> None:
        socket.send_fds(self.warm(), [b"."], fds)

    def close(self) -> None:
        with self._turn:
            if self._parent:
                self._parent[1].close()
                self._parent[0].kill()
                self._parent[0].wait()
            self._parent = None


def main() -> None:
    module = import_module(sys.argv[1])
    getattr(module, "prepare", lambda: None)()
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel reaps the children.
    while fds := socket.recv_fds(requests, 1, 8)[1]:
        if os.fork() == 0:
            try:
                requests.close()
                os.setsid()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for fd in fds:
                    os.set_inheritable(fd, False)
                module.serve(fds)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(0)
        for fd in fds:
            os.close(fd)
