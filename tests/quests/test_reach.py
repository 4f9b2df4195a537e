"""A submitted URL reaches only public or listed hosts. Nothing here leaves loopback, and no name is looked up."""

import gzip
import socket
import ssl
import threading
import time
from contextlib import suppress
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from replan.activities.attempts import reach, web

NAMES = {"pages.test": ["127.0.0.1"], "other.test": ["127.0.0.1"]}


@pytest.fixture(autouse=True)
def asked(monkeypatch):
    def resolve(host, port):
        asked.append(host)
        return NAMES.get(host) or [socket.getaddrinfo(host, port, flags=socket.AI_NUMERICHOST)[0][4][0]]

    asked = []
    monkeypatch.setattr(reach, "resolve", resolve)
    return asked


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append((self.headers["host"], self.path))
        path, _, query = self.path.partition("?")
        with suppress(OSError):
            if path == "/drip":
                self.wfile.write(b"HTTP/1.0 200 OK\r\n" + b"\r\n" * (query == "body"))
                for _ in range(200):
                    self.wfile.write(b"x")
                    time.sleep(0.02)
                return
            self.send_response(302 if path == "/to" else 200)
            self.send_header(*{"/to": ("location", query), "/packed": ("content-encoding", query)}.get(path, "ab"))
            self.end_headers()
            self.wfile.write(gzip.compress(b"x" * 5000) if path == "/packed" else b"hello")

    def log_message(self, *_):
        pass


@pytest.fixture
def serve():
    servers = []

    def serve(tls=None):
        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        server.socket = tls.wrap_socket(server.socket, server_side=True) if tls else server.socket
        server.seen, server.host = [], f"pages.test:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        return server

    yield serve
    for server in servers:
        server.shutdown()
        server.server_close()


def no_reply(url, **options):
    with pytest.raises(web.NoReply) as caught:
        web.fetch(url, **options)
    return caught.value


def test_which_addresses_are_public():
    inner = "127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 192.0.0.8 224.0.0.1 240.0.0.1"
    inner += " :: ::1 fe80::1%1 fd00::1 fec0::1 ff0e::1 ::ffff:10.0.0.1 ::10.0.0.1 2002:a00:1:: 2001::1"
    inner += " 64:ff9b::10.0.0.1 64:ff9b:1::1"
    outer = ["11.0.0.1", "2a00::1", "::ffff:11.0.0.1", "64:ff9b::11.0.0.1"]
    assert list(filter(reach.is_public, inner.split() + outer)) == outer


def test_every_address_of_a_name_must_be_public(monkeypatch):
    url = httpx.URL("https://mixed.test/")
    monkeypatch.setattr(reach, "resolve", lambda *_: ["11.0.0.1"])
    assert reach.addresses(url, []) == ["11.0.0.1"]
    monkeypatch.setattr(reach, "resolve", lambda *_: ["11.0.0.1", "10.0.0.1"])
    with pytest.raises(reach.Refused):
        reach.addresses(url, ["mixed.test:80", "test"])
    assert reach.addresses(url, ["MIXED.test.:443"]) == ["11.0.0.1", "10.0.0.1"]


def test_entries_of_allow_hosts():
    assert [reach.host_and_port(entry) for entry in ("::1", "[::1]:80")] == [("::1", None), ("::1", 80)]
    for entry in ("", "http://a.test", "*.test", "a.test:x", "a.test:70000"):
        with pytest.raises(ValueError, match="HOST:PORT"):
            reach.host_and_port(entry)


def test_loopback_is_refused_however_it_is_spelt(serve):
    server = serve()
    for host in ("127.0.0.1", "2130706433", "0x7f.1", "127.1", "[::ffff:127.0.0.1]", "other.test", "pages.test@127.1"):
        refusal = no_reply(f"http://{host}:{server.server_port}/", allow_hosts=["pages.test"])
        assert (refusal.verdict.verdict, refusal.sent) == ("fail", False)
        assert "allow_hosts" in refusal.fact.actual
    for url in (
        f"ftp://{server.host}/",
        "file:///page.html",
        "pages.test",
        "",
        "http://pages.test:99999/",
        "http://[/",
    ):
        assert no_reply(url, allow_hosts=["pages.test"]).malformed
    assert server.seen == []


def test_each_hop_is_resolved_once_and_judged(serve, asked, monkeypatch):
    first, second, proxy = serve(), serve(), serve()
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.server_port}")
    url = f"http://{first.host}/to?http://{second.host}/to?/page"
    assert no_reply(url, allow_hosts=[first.host]).malformed
    assert second.seen == []
    asked.clear()
    assert web.fetch(url, allow_hosts=["pages.test"]).text == "hello"
    assert (asked, second.seen[-1], proxy.seen) == (["pages.test"] * 3, (second.host, "/page"), [])


def test_a_page_costs_bounded_time_and_memory(serve, monkeypatch):
    url, allowed = f"http://{serve().host}", {"allow_hosts": ["pages.test"]}
    monkeypatch.setattr(web, "SUBMITTED_BYTES", 1000)
    assert web.fetch(f"{url}/packed?gzip", **allowed).text is None
    assert "not asked for" in no_reply(f"{url}/packed?gzip,gzip", **allowed).fact.actual
    for part in ("headers", "body"):
        start = time.monotonic()
        assert no_reply(f"{url}/drip?{part}", timeout=0.15, **allowed).verdict.verdict == "unknown"
        assert time.monotonic() - start < 3
    assert no_reply("http://unknown.test/").verdict.verdict == "unknown"


def test_tls_is_verified_by_name(serve, tmp_path, monkeypatch):
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives import serialization as pem
    from cryptography.hazmat.primitives.asymmetric import ec

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=pages.test")
    unsigned = x509.CertificateBuilder(name, name, key.public_key(), 1, datetime(2020, 1, 1), datetime(2120, 1, 1))
    signed = unsigned.add_extension(x509.SubjectAlternativeName([x509.DNSName("pages.test")]), False)
    (file := tmp_path / "tls.pem").write_bytes(
        signed.sign(key, hashes.SHA256()).public_bytes(pem.Encoding.PEM)
        + key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    )
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(file)
    port = serve(tls).server_port
    monkeypatch.setenv("SSL_CERT_FILE", str(file))
    monkeypatch.setattr(reach, "_direct", reach._direct.__wrapped__)
    assert web.fetch(f"https://pages.test:{port}/", allow_hosts=list(NAMES)).text == "hello"
    assert "mismatch" in no_reply(f"https://other.test:{port}/", allow_hosts=list(NAMES)).fact.actual
