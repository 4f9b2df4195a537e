"""Joining the embedded server, which is started first if it is not up."""

import asyncio
import os
import socket
import time
from contextlib import suppress
from datetime import timedelta
from typing import Any, Self

from google.protobuf.duration_pb2 import Duration
from temporalio.api.namespace.v1 import NamespaceConfig
from temporalio.api.workflowservice.v1 import GetSystemInfoRequest, UpdateNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError

from replan.activities.home import Home, is_held, lock
from replan.activities.processes.commands import tail
from replan.activities.programs import TEMPORAL
from replan.planner.errors import EngineError
from replan.workflows.embedded import launch, warden

_START_SECONDS = 60
_RETENTION = timedelta(days=30)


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
            launch.start_warden(self._folder)
            for _ in range(3):  # Another program may take a free port before the server does.
                if not is_held(self._folder / "server.lock"):
                    launch.start_server(self._folder, await TEMPORAL.path())
                if client := await self._connect():
                    await self._prepare(client)
                    return client
        raise EngineError(f"the Temporal server did not start: {tail(self._folder / 'server.log')}")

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
    port = launch.port_in(folder / "ui-port")
    return f"http://127.0.0.1:{port}" if port and is_held(folder / "server.lock") else None
