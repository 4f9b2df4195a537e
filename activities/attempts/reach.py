"""Where a URL from a submission may lead: to public addresses, and to the hosts that the gate lists."""

import re
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any

import httpx

_REDIRECTS = 10
_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
_NOT_PUBLIC = [ip_network(each) for each in ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32", "3fff::/20")]
"""Some versions of Python call these global. The single address is the host's agent in Azure."""


class Refused(Exception):
    """The URL leads where it may not. Nothing was sent there."""


def is_public(address: str) -> bool:
    found = ip_address(address)
    if isinstance(found, IPv6Address):
        inner = IPv4Address(found.packed[-4:]) if found in _NAT64 else found.ipv4_mapped or found.sixtofour
        if inner is not None:
            return is_public(str(inner))
        if found not in _GLOBAL_UNICAST:
            return False
    return found.is_global and not found.is_multicast and not any(found in network for network in _NOT_PUBLIC)


def host_and_port(entry: str) -> tuple[str, int | None]:
    """An entry of `allow_hosts`. Raises ValueError unless it is HOST or HOST:PORT."""
    bare_ipv6 = entry.count(":") > 1 and not entry.startswith("[")
    with suppress(httpx.InvalidURL, UnicodeError):
        url = httpx.URL(f"any://[{entry}]" if bare_ipv6 else f"any://{entry}")  # This scheme has no default port.
        if url.host and not set(entry) & set("/@?#* ") and 0 < (1 if url.port is None else url.port) < 65536:
            return _host(url), url.port
    raise ValueError(f"'{entry}' is not HOST or HOST:PORT")


def _host(url: httpx.URL) -> str:
    return url.raw_host.decode().lower().removesuffix(".")


def resolve(host: str, port: int) -> list[str]:
    return [str(found[4][0]) for found in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]


def addresses(url: httpx.URL, allow_hosts: Sequence[str]) -> list[str]:
    """Where to connect for a URL. The resolver's answer is what is judged, so no spelling of a host gets round it."""
    if url.scheme not in ("http", "https") or not re.fullmatch(r"[\w.:-]+", _host(url)):
        raise Refused("it is not an http or https URL with a host")
    port = {"http": 80, "https": 443}[url.scheme] if url.port is None else url.port
    if not 0 < port < 65536:
        raise Refused(f"{port} is not a port")
    try:
        found = list(dict.fromkeys(resolve(url.raw_host.decode(), port)))
    except OSError as error:
        raise httpx.ConnectError(str(error)) from None
    listed = {(_host(url), None), (_host(url), port)} & set(map(host_and_port, allow_hosts))
    if not listed and not all(map(is_public, found)):
        # The address stays unsaid: the submitter reads this, and should not learn what internal names stand for.
        raise Refused(f"{url.netloc.decode()} is not a public address, and is not listed under allow_hosts")
    return found


@cache
def _direct() -> httpx.HTTPTransport:
    """It keeps no connection, since one that was verified for a name would be reused for another at that address."""
    return httpx.HTTPTransport(limits=httpx.Limits(max_connections=None, max_keepalive_connections=0))


class _Guard(httpx.BaseTransport):
    """Each hop of one exchange passes through here, and goes to the address that was judged."""

    def __init__(self, allow_hosts: Sequence[str], deadline: float, cleanup: ExitStack) -> None:
        self.allow_hosts, self.deadline, self.cleanup = allow_hosts, deadline, cleanup

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        found = addresses(request.url, self.allow_hosts)
        for index, address in enumerate(found[:-1]):
            with suppress(httpx.ConnectError, httpx.ConnectTimeout):
                return self._send(request, address, len(found) - index)
        return self._send(request, found[-1], 1)

    def _send(self, request: httpx.Request, address: str, untried: int) -> httpx.Response:
        if (left := self.deadline - time.monotonic()) <= 0:
            raise httpx.ConnectTimeout("timed out")
        extensions = {
            "sni_hostname": _host(request.url),
            "timeout": httpx.Timeout(left, connect=left / min(untried, 2)).as_dict(),
            "trace": self._watch,
        }
        url = request.url.copy_with(host=address)
        response = _direct().handle_request(
            httpx.Request(request.method, url, headers=request.headers, stream=request.stream, extensions=extensions)
        )
        if response.has_redirect_location:  # httpx would read its body, however long.
            response.close()
            return httpx.Response(response.status_code, headers={"location": response.headers["location"]})
        if (packing := response.headers.get("content-encoding", "").lower()) not in ("", "identity", "gzip"):
            response.close()  # Anything else can unpack to gigabytes in one step, before the size is looked at.
            raise httpx.DecodingError(f"the reply is packed as {packing}, which was not asked for")
        return response

    def _watch(self, event: str, details: dict[str, Any]) -> None:
        """httpx times each read, so a server that drips its headers could hold on for days. Cut the line instead."""
        if event == "connection.connect_tcp.complete":
            line = self.cleanup.enter_context(details["return_value"].get_extra_info("socket").dup())
            timer = threading.Timer(self.deadline - time.monotonic(), _cut, [line])
            timer.daemon = True
            timer.start()
            self.cleanup.callback(timer.cancel)


def _cut(line: socket.socket) -> None:
    with suppress(OSError):
        line.shutdown(socket.SHUT_RDWR)


@contextmanager
def client(allow_hosts: Sequence[str], timeout: float) -> Iterator[httpx.Client]:
    """A client for one exchange. It uses no proxy, which would look the name up again, and shares no cookies."""
    with ExitStack() as cleanup:
        guard = _Guard(allow_hosts, deadline := time.monotonic() + timeout, cleanup)
        headers = {"accept-encoding": "gzip"}
        try:
            yield httpx.Client(transport=guard, trust_env=False, max_redirects=_REDIRECTS, headers=headers)
        except httpx.HTTPError:
            if time.monotonic() < deadline:
                raise
        if time.monotonic() >= deadline:  # A line that was cut can look like the end of the page.
            raise httpx.ReadTimeout("timed out")
