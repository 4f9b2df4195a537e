"""The worker's side of a command: start it under a keeper, or pick up one that an earlier worker started."""

import json
import os
import signal
import socket
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from replan.activities.home import boot_id, is_held, lock
from replan.activities.processes import keeper
from replan.activities.processes.control import POLL_SECONDS, Cancelled, Control
from replan.activities.processes.forks import Forks
from replan.activities.processes.logs import pump

_IDLE_KEEPERS = 16


@dataclass(frozen=True)
class Exit:
    """How a command ended."""

    code: int | None = None
    error: str | None = None
    """Why it could not start."""
    timed_out: bool = False
    overflowed: bool = False
    """It was ended for printing more than it may."""
    stdout: int = 0
    """How many bytes it had printed when it ended."""

    @property
    def killed(self) -> bool:
        return self.code in keeper.KILLED


def shell(command: str | Sequence[str]) -> list[str]:
    return ["bash", "-e", "-o", "pipefail", "-c", command] if isinstance(command, str) else list(command)


def fed(file: Path, argv: list[str]) -> list[str]:
    """A command with a file on its stdin. Unlike a pipe, a file never blocks on a program that does not read it."""
    return ["bash", "-c", 'exec "$@" <"$0"', str(file), *argv]


def tail(log: Path, size: int = 1400) -> str:
    """The end of a log, where the cause of a failure usually is."""
    with suppress(FileNotFoundError), log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - size))
        return file.read(size).decode(errors="replace").strip()
    return ""


def _not_launched() -> bytes | None:
    """What `pid` holds until a keeper takes the job. It names this boot, since a power cut may lose a later write."""
    return f"not launched in boot {boot}\n".encode() if (boot := boot_id()) else None


def announce(folder: Path) -> None:
    """Call this before the receipt is committed, so that a crash right after it leaves no doubt."""
    folder.mkdir(parents=True, exist_ok=True)
    # Never over what is there: a worker that wakes up late must not unsay its successor's launch.
    with suppress(FileExistsError), open(folder / "pid", "xb", opener=_appending) as file:
        file.write(_not_launched() or b"")


def _appending(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_APPEND, 0o666)


def never_launched(folder: Path) -> bool:
    """Ask only once the command's lock is free."""
    with suppress(FileNotFoundError):
        return (folder / "pid").read_bytes() == _not_launched()
    return False


class Commands:
    def __init__(self, control: Control, markers: Mapping[str, str], forks: Forks | None = None) -> None:
        self._control = control
        self._markers = markers
        self._idle: list[socket.socket] = []
        self.forks = forks or Forks(keeper.__name__)

    def run(
        self,
        folder: Path,
        argv: list[str],
        cwd: Path,
        env: Mapping[str, str],
        deadline: float | None,
        *,
        outlives: bool,
        most_output: int | None = None,
        masked: bool = True,
    ) -> Exit | None:
        """None if it died with no result. Unless it `outlives` this worker, it ends when the worker does."""
        folder.mkdir(parents=True, exist_ok=True)
        job: dict[str, object] = {
            "folder": str(folder),
            "argv": argv,
            "cwd": str(cwd),
            "env": env,
            "deadline": deadline,
        }
        job |= {"markers": self._markers if masked else {}, "outlives": outlives, "most_output": most_output}
        ours, is_free = self._keeper(), False
        try:
            with suppress(ConnectionError):
                with lock(folder / "pid") as held:
                    socket.send_fds(ours, [b"."], [held.fileno()])
                ours.sendall(json.dumps(job).encode() + b"\n")
                while pump({}, [ours.fileno()], POLL_SECONDS) is None:
                    self._obey(folder, would_be_lost=not outlives)
                is_free = bool(ours.recv(1))
        finally:
            if is_free and len(self._idle) < _IDLE_KEEPERS:
                self._idle.append(ours)
            else:
                ours.close()
        return self.collect(folder, deadline)

    def _keeper(self) -> socket.socket:
        with suppress(IndexError):
            while pump({}, [(idle := self._idle.pop()).fileno()], 0) is not None:
                idle.close()  # It died while it was idle.
            return idle
        ours, theirs = socket.socketpair()
        with theirs:
            self.forks.fork([theirs.fileno()])
        return ours

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def collect(self, folder: Path, deadline: float | None) -> Exit | None:
        """Wait for the command in this folder, whoever started it. None if it died with no result."""
        result = folder / "result"
        while not result.exists() and is_held(folder / "pid"):
            self._obey(folder)
            if deadline and time.time() > deadline + 2 * keeper.GRACE_SECONDS:  # Its keeper is dead.
                self._end(folder)
                return Exit(timed_out=True)
            time.sleep(POLL_SECONDS)
        # Neither file is synced, so after a power cut either may be short.
        with suppress(FileNotFoundError, ValueError):
            ended = Exit(**json.loads(result.read_bytes()))
            if not ended.stdout or (folder / "stdout").stat().st_size >= ended.stdout:
                return ended
        return None

    def _obey(self, folder: Path, would_be_lost: bool = False) -> None:
        try:
            self._control.check(would_be_lost=would_be_lost)
        except Cancelled:
            self._end(folder)
            raise

    def _end(self, folder: Path) -> None:
        """End a command's whole process group. The lock proves that the id is still the command's."""
        pid = folder / "pid"
        for number in (signal.SIGTERM, signal.SIGKILL):
            sent, patience = False, time.monotonic() + keeper.GRACE_SECONDS
            while is_held(pid) and time.monotonic() < patience:
                if not sent and (text := pid.read_text()).isdigit():
                    keeper.signal_group(int(text), number)
                    sent = True
                time.sleep(POLL_SECONDS / 5)
