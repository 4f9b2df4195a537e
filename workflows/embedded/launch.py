"""Starting the embedded server's process and its warden. This imports little, so that a command can do it first."""

import json
import os
import socket
import subprocess
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from replan.activities.home import Home, is_held, lock, try_lock
from replan.activities.processes.forks import python
from replan.activities.programs import TEMPORAL
from replan.planner.errors import ReplanError
from replan.workflows.embedded import warden

IDLE_SECONDS = 30
"""How long the server stays after its last user, so that the next command finds it warm."""
SETTINGS = {
    # With the stock values, a step takes about eight times as long.
    "history.transferProcessorMaxPollRPS": 10_000,
    "system.enableActivityEagerExecution": True,
    # Timers and time-outs fire up to a second late by default.
    "history.timerProcessorMaxTimeShift": "50ms",
    "history.timerProcessorMaxPollRPS": 10_000,
    # By default, a workflow task fails if 100 lanes come back while it runs.
    "history.maximumBufferedEventsBatch": 4000,
}


def is_wanted() -> bool:
    """False if Temporal's own settings name a server."""
    return not (os.environ.get("TEMPORAL_ADDRESS") or os.environ.get("TEMPORAL_PROFILE"))


def _serves_ui() -> bool:
    return os.environ.get("REPLAN_TEMPORAL_UI") == "1"


def is_looked_at() -> bool:
    """Whether people read runs in Temporal itself. Without its UI, nobody has business with the embedded server."""
    return _serves_ui() or not is_wanted()


def head_start() -> None:
    """Let the server boot while this process imports what it needs. Whatever is amiss is reported when it joins."""
    with suppress(ReplanError, OSError):
        if not is_wanted() or not (binary := TEMPORAL.at_hand()):
            return
        folder = Home.current().folder("temporal")
        if not is_held(folder / "server.lock") and (turn := try_lock(folder / "start.lock")):
            with turn, lock(folder / "users.lock", shared=True) as use:
                os.utime(use.fileno())
                start_warden(folder)
                if not is_held(folder / "server.lock"):
                    start_server(folder, binary)


def start_warden(folder: Path) -> None:
    if not (held := try_lock(folder / "warden.lock")):
        return
    with held, (folder / "users.lock").open("ab") as users, (folder / "server.lock").open("a+b") as server:
        fds = [file.fileno() for file in (held, users, server)]
        _spawn(folder, python(warden.__name__, *map(str, [*fds, IDLE_SECONDS])), fds, subprocess.DEVNULL)


def start_server(folder: Path, binary: Path) -> None:
    """Call it with `start.lock` held."""
    if not (folder / "version").exists():  # A first start was cut short, before any run could begin.
        for file in folder.glob("temporal.db*"):
            file.unlink()
    port = _free_port(port_in(folder / "port") or 0)  # The same again, for the clients that it had.
    (folder / "port").write_text(str(port))
    command = [str(binary), "server", "start-dev", "--ip", "127.0.0.1", "--port", str(port), *_ui_options(folder)]
    command += ["--db-filename", "temporal.db", "--sqlite-pragma", "journal_mode=wal"]
    command += ["--sqlite-pragma", "synchronous=full", "--log-level", "error", "--disable-config-file"]
    for key, value in SETTINGS.items():
        command += ["--dynamic-config-value", f"{key}={json.dumps(value)}"]
    with lock(folder / "server.lock") as held, (folder / "server.log").open("wb") as log:
        held.truncate(0)
        # The server writes its own id, so there is no moment at which it runs and cannot be stopped.
        announce = ["/bin/sh", "-c", 'echo $$ >> server.lock && exec "$@"', "sh"]
        _spawn(folder, [*announce, *command], [held.fileno()], log)


def _ui_options(folder: Path) -> list[str]:
    """Temporal's UI has no authentication, so it is served only on request."""
    recorded = folder / "ui-port"
    if not _serves_ui():
        recorded.unlink(missing_ok=True)
        return ["--headless"]
    port = _free_port(port_in(recorded) or 0)  # The same again, so that an open tab still works.
    recorded.write_text(str(port))
    return ["--ui-ip", "127.0.0.1", "--ui-port", str(port)]


def _spawn(folder: Path, command: list[str], fds: list[int], log: Any) -> None:
    process = subprocess.Popen(
        command,
        cwd=folder,
        # It serves every run of this home, so it gets none of this command's variables.
        env={"TEMPORAL_VERSION_CHECK_DISABLED": "1", "HOME": str(folder)}
        | {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH", "TMPDIR") if name in os.environ},
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        pass_fds=fds,
        start_new_session=True,
    )
    threading.Thread(target=process.wait, daemon=True).start()


def port_in(file: Path) -> int | None:
    with suppress(OSError, ValueError):
        return int(file.read_text())
    return None


def _free_port(preferred: int) -> int:
    with suppress(OSError), socket.create_server(("127.0.0.1", preferred)) as probe:
        return int(probe.getsockname()[1])
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
