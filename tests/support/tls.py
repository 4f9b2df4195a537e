"""Mutual TLS on loopback, in front of a server that has none."""

import asyncio
import ssl
import subprocess
import threading
from contextlib import closing, suppress


class TlsProxy:
    """Both sides show `certificate`, which `authority` has signed."""

    def __init__(self, folder, port):
        self.authority, self.certificate, self.key = folder / "ca.pem", folder / "leaf.pem", folder / "leaf.key"
        new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1"
        leaf = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -CA ca.pem -CAkey ca.key"
        for rest in (
            "-subj /CN=ca -keyout ca.key -out ca.pem",
            f"-subj /CN=leaf -keyout leaf.key -out leaf.pem {leaf}",
        ):
            subprocess.run(f"{new} {rest}".split(), cwd=folder, check=True, capture_output=True)
        self._context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.authority)
        self._context.load_cert_chain(self.certificate, self.key)
        self._context.verify_mode = ssl.CERT_REQUIRED
        self._context.set_alpn_protocols(["h2"])
        self._port, self._listening = port, threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), daemon=True)

    def __enter__(self):
        self._thread.start()
        assert self._listening.wait(30)
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._done.set)
        self._thread.join()

    async def _serve(self):
        self._loop, self._done = asyncio.get_running_loop(), asyncio.Event()
        with closing(await asyncio.start_server(self._relay, "127.0.0.1", 0, ssl=self._context)) as server:
            self.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
            self._listening.set()
            await self._done.wait()

    async def _relay(self, from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._port)
        with suppress(asyncio.CancelledError):
            await asyncio.gather(_copy(from_client, to_server), _copy(from_server, to_client))


async def _copy(reader, writer):
    with closing(writer), suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
