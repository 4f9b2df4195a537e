"""Where state lives on disk, and the file locks that tell which processes are alive."""

import fcntl
import hashlib
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import BinaryIO

from replan.planner.errors import BadInput


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def current(cls) -> "Home":
        """REPLAN_HOME, or the user's data folder."""
        if named := os.environ.get("REPLAN_HOME"):
            return cls(Path(named).expanduser().absolute())
        from platformdirs import user_data_path

        return cls(user_data_path("replan"))

    def folder(self, name: str) -> Path:
        """A folder that only this user can read. The home may be shared with other things, so each is private."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not any(self.path.iterdir()) and self.path.stat().st_uid == os.getuid():
                self.path.chmod(0o700)
            (self.path / name).mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise BadInput(f"cannot use {self.path} as REPLAN_HOME: {error.strerror}") from None
        return self.path / name

    def run(self, key: str) -> "RunFolder":
        return RunFolder(self.path / "runs" / key)

    @cached_property
    def id(self) -> str:
        """What workers know this home by. A copy of it has another, since it does not share the locks."""
        with lock(self.folder("workers") / "id") as file:
            if not os.fstat(file.fileno()).st_size:
                file.write(os.urandom(16))
            inode = os.fstat(file.fileno()).st_ino
            return hashlib.sha256(b"%d %b" % (inode, os.pread(file.fileno(), 16, 0))).hexdigest()[:12]

    def worker_lock(self, worker: str) -> Path:
        """Held by a shared worker, and by the processes that run its functions."""
        return self.path / "workers" / f"{worker}.lock"

    def has_ended(self, worker: str) -> bool:
        return self.worker_lock(worker).exists() and not is_held(self.worker_lock(worker))

    def forget_workers(self, older_than: float) -> None:
        for file in self.folder("workers").glob("*.lock"):
            with suppress(FileNotFoundError):
                if time.time() - file.stat().st_mtime > older_than and not is_held(file):
                    file.unlink()


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def driver_lock(self) -> Path:
        """Held by the one process that drives the run, and by the processes that run its functions."""
        return self.path / "driver.lock"

    @property
    def visitor_mark(self) -> Path:
        """There if the folder was made by a shared worker or a reader, and not by the command that created the run."""
        return self.path / "visitor"

    def is_of_a_driver(self) -> bool:
        return self.path.is_dir() and not self.visitor_mark.exists()

    def attempt(self, node: str, number: int) -> Path:
        return self.path / f"{hashlib.sha256(node.encode()).hexdigest()[:20]}.{number}"


@cache
def boot_id() -> str | None:
    """It changes when the machine restarts, and containers on one kernel share it. None except on Linux."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return None


def lock(path: Path, *, shared: bool = False) -> BinaryIO:
    """Wait for a lock. It lasts until every process that has the returned file has closed it or died."""
    file = path.open("a+b", buffering=0)
    fcntl.flock(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
    return file


def try_lock(path: Path, *, shared: bool = False) -> BinaryIO | None:
    file = path.open("a+b", buffering=0)
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


def is_held(path: Path) -> bool:
    if not path.exists():
        return False
    if file := try_lock(path, shared=True):
        file.close()
    return file is None
