"""Starting the embedded server, or joining the one that is up."""

import asyncio
import json
import os
import socket
import subprocess
import threading
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

from google.protobuf.duration_pb2 import Duration
from temporalio.api.namespace.v1 import NamespaceConfig
from temporalio.api.workflowservice.v1 import GetSystemInfoRequest, UpdateNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError

from replan.activities.home import Home, is_held, lock, try_lock
from replan.activities.processes.commands import tail
from replan.activities.processes.forks import python
from replan.activities.programs import TEMPORAL
from replan.planner.errors import EngineError
from replan.workflows.embedded import warden

IDLE_SECONDS = 30
"""How long the server stays after its last user, so that the next command finds it warm."""
_START_SECONDS = 60
_RETENTION = timedelta(days=30)
_SETTINGS = {
    # With the stock values, a step takes about eight times as long.
    "history.transferProcessorMaxPollRPS": 10_000,
    "system.enableActivityEagerExecution": True,
    # Timers and time-outs fire up to a second late by default.
    "history.timerProcessorMaxTimeShift": "50ms",
    "history.timerProcessorMaxPollRPS": 10_000,
}


class EmbeddedServer:
    """While this is open, the home's server is up."""

    client: Client

    def __init__(self, home: Home, client_options: dict[str, Any]) -> None:
        self._folder = home.folder("temporal")
        self._options = client_options
        self._port = 0

    async def __aenter__(self) -> Self:
        self._use = await asyncio.to_thread(lock, self._folder / "users.lock", shared=True)
        try:
            os.utime(self._use.fileno())
            self.client = await self._join()
        except BaseException:
            self._use.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._use.close()

    async def keep_up(self) -> None:
        """Start the server or its warden again if it was killed. Clients reconnect by themselves."""
        if not (is_held(self._folder / "server.lock") and is_held(self._folder / "warden.lock")):
            port = self._port
            await self._join()
            if self._port != port:
                raise EngineError(f"the Temporal server stopped, and its port {port} is taken")

    async def _join(self) -> Client:
        with await asyncio.to_thread(lock, self._folder / "start.lock"):
            self._start_warden()
            for _ in range(3):  # Another program may take a free port before the server does.
                if not is_held(self._folder / "server.lock"):
                    await self._start()
                if client := await self._connect():
                    await self._prepare(client)
                    return client
        raise EngineError(f"the Temporal server did not start: {tail(self._folder / 'server.log')}")

    def _start_warden(self) -> None:
        if not (held := try_lock(self._folder / "warden.lock")):
            return
        with (
            held,
            (self._folder / "users.lock").open("ab") as users,
            (self._folder / "server.lock").open("a+b") as server,
        ):
            fds = [file.fileno() for file in (held, users, server)]
            self._spawn(python(warden.__name__, *map(str, [*fds, IDLE_SECONDS])), fds, subprocess.DEVNULL)

    async def _start(self) -> None:
        binary, folder = await TEMPORAL.path(), self._folder
        if not (folder / "version").exists():  # A first start was cut short, before any run could begin.
            for file in folder.glob("temporal.db*"):
                file.unlink()
        port = _free_port(_port_in(folder / "port") or 0)  # The same again, for the clients that it had.
        (folder / "port").write_text(str(port))
        command = [str(binary), "server", "start-dev", "--ip", "127.0.0.1", "--port", str(port), *self._ui_options()]
        command += ["--db-filename", "temporal.db", "--sqlite-pragma", "journal_mode=wal"]
        command += ["--sqlite-pragma", "synchronous=full", "--log-level", "error", "--disable-config-file"]
        for key, value in _SETTINGS.items():
            command += ["--dynamic-config-value", f"{key}={json.dumps(value)}"]
        with lock(folder / "server.lock") as held, (folder / "server.log").open("wb") as log:
            held.truncate(0)
            # The server writes its own id, so there is no moment at which it runs and cannot be stopped.
            announce = ["/bin/sh", "-c", 'echo $$ >> server.lock && exec "$@"', "sh"]
            self._spawn([*announce, *command], [held.fileno()], log)

    def _ui_options(self) -> list[str]:
        """Temporal's UI has no authentication, so it is served only on request."""
        recorded = self._folder / "ui-port"
        if os.environ.get("REPLAN_TEMPORAL_UI") != "1":
            recorded.unlink(missing_ok=True)
            return ["--headless"]
        port = _free_port(_port_in(recorded) or 0)  # The same again, so that an open tab still works.
        recorded.write_text(str(port))
        return ["--ui-ip", "127.0.0.1", "--ui-port", str(port)]

    def _spawn(self, command: list[str], fds: list[int], log: Any) -> None:
        process = subprocess.Popen(
            command,
            cwd=self._folder,
            # It serves every run of this home, so it gets none of this command's variables.
            env={"TEMPORAL_VERSION_CHECK_DISABLED": "1", "HOME": str(self._folder)}
            | {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH", "TMPDIR") if name in os.environ},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=fds,
            start_new_session=True,
        )
        threading.Thread(target=process.wait, daemon=True).start()

    async def _connect(self) -> Client | None:
        """None if the server exits first."""
        self._port = int((self._folder / "port").read_text())
        deadline = time.monotonic() + _START_SECONDS
        while is_held(self._folder / "server.lock"):
            with suppress(OSError, RuntimeError, RPCError):
                socket.create_connection(("127.0.0.1", self._port), 1).close()
                return await asyncio.wait_for(Client.connect(f"127.0.0.1:{self._port}", **self._options), 5)
            if time.monotonic() > deadline:
                raise EngineError(f"the Temporal server does not answer; see {self._folder / 'server.log'}")
            await asyncio.sleep(0.01)
        self._port = 0
        return None

    async def _prepare(self, client: Client) -> None:
        """The server never migrates its file, so a file is used only by the version that made it."""
        service, recorded = client.workflow_service, self._folder / "version"
        version = (await service.get_system_info(GetSystemInfoRequest(), retry=True)).server_version
        if not recorded.exists():
            config = NamespaceConfig(workflow_execution_retention_ttl=Duration(seconds=int(_RETENTION.total_seconds())))
            await service.update_namespace(UpdateNamespaceRequest(namespace="default", config=config), retry=True)
            with (self._folder / "version.part").open("w") as file:
                file.write(version)
                file.flush()
                os.fsync(file.fileno())
            os.rename(file.name, recorded)
        elif recorded.read_text().split(".")[:2] != version.split(".")[:2]:
            with (self._folder / "server.lock").open("rb") as server:
                warden.stop(server.fileno())
            raise EngineError(
                f"this home's runs are stored by Temporal server {recorded.read_text()}, and this is {version}; "
                "point REPLAN_TEMPORAL_BIN at that version"
            )


def ui_url(home: Home) -> str | None:
    """Where Temporal's UI is: at the address that the user named, or on the embedded server while that serves it."""
    if named := os.environ.get("REPLAN_TEMPORAL_UI_URL"):
        return named.rstrip("/")
    folder = home.path / "temporal"
    port = _port_in(folder / "ui-port")
    return f"http://127.0.0.1:{port}" if port and is_held(folder / "server.lock") else None


def _port_in(file: Path) -> int | None:
    with suppress(OSError, ValueError):
        return int(file.read_text())
    return None


def _free_port(preferred: int) -> int:
    with suppress(OSError), socket.create_server(("127.0.0.1", preferred)) as probe:
        return int(probe.getsockname()[1])
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
