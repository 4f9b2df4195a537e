"""With --cluster, every ledger is in PostgreSQL, and `cli` has a separate Temporal server and two workers."""

import itertools
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import HealthCheck, settings

from support.cli import Cli

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")

_ids = itertools.count(1)
_SETTINGS = (
    *("TEMPORAL_ADDRESS", "TEMPORAL_PROFILE", "REPLAN_DATABASE_URL", "REPLAN_WORKERS"),
    *("REPLAN_SIGNING_KEY", "REPLAN_SIGNING_KEY_FILE", "OTEL_EXPORTER_OTLP_ENDPOINT"),
)


def pytest_addoption(parser):
    parser.addoption("--cluster", action="store_true", help="Run on PostgreSQL, a Temporal server and two workers.")


def pytest_configure(config):
    config.addinivalue_line("markers", "own_worker: it is about the command as its run's worker, with --cluster too")
    config.addinivalue_line("markers", "sqlite: it is about the home's own ledger, with --cluster too")


def pytest_ignore_collect(collection_path, config):
    return (collection_path.name == "cluster" and not config.getoption("--cluster")) or None


@pytest.fixture(scope="session")
def services(request, tmp_path_factory):
    """None without --cluster."""
    if not request.config.getoption("--cluster"):
        yield None
        return
    from support.topology import Topology

    with Topology(tmp_path_factory.mktemp("services")) as topology:
        yield topology


@pytest.fixture(scope="session")
def two_workers(services):
    for worker in [services.worker(name, wait=False) for name in ("one", "two")]:
        worker.ready()


def _retire(home):
    """Without this file, the home's server stops as soon as it is idle."""
    (home / "temporal" / "users.lock").unlink(missing_ok=True)


@pytest.fixture(autouse=True)
def _own_settings(request, monkeypatch, tmp_path, services):
    for name in _SETTINGS:
        monkeypatch.delenv(name, raising=False)
    if services and not request.node.get_closest_marker("sqlite") and "cli" not in request.fixturenames:
        monkeypatch.setenv("REPLAN_DATABASE_URL", services.database.new_database())
    monkeypatch.setenv("REPLAN_HOME", str(tmp_path / "home"))


@pytest.fixture(scope="session")
def shared_home(tmp_path_factory):
    yield (home := tmp_path_factory.mktemp("home"))
    _retire(home)


def _cli(home, tmp_path, monkeypatch):
    monkeypatch.setenv("REPLAN_HOME", str(home))
    (workspace := tmp_path / "work space").mkdir()
    return Cli(home, workspace, f"r{next(_ids)}")


@pytest.fixture
def cli(request, shared_home, tmp_path, monkeypatch, services):
    """On a home whose server is already warm."""
    if services and not request.node.get_closest_marker("sqlite"):
        request.getfixturevalue("two_workers")
        own = {"REPLAN_WORKERS": "never"} if request.node.get_closest_marker("own_worker") else {}
        for name, value in (services.env | own).items():
            monkeypatch.setenv(name, value)
    yield (cli := _cli(shared_home, tmp_path, monkeypatch))
    cli.close()


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """On a home of its own."""
    yield (cli := _cli(tmp_path / "home", tmp_path, monkeypatch))
    cli.close()
    _retire(cli.home)


@pytest.fixture
def site():
    """A web server on loopback. `replies` maps a path to (status, type, body) in turn; None drops the line."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            server.requests.append((self.command, self.path, self.headers, body))
            replies = server.replies.get(self.path.partition("?")[0], [(404, "text/plain", "no such page")])
            if reply := replies.pop(0) if len(replies) > 1 else replies[0]:
                self.send_response(reply[0])
                self.send_header("content-type", reply[1])
                self.end_headers()
                self.wfile.write(reply[2].encode())

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.replies, server.url = [], {}, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


def pytest_collection_modifyitems(items):
    """The longest tests start first, so that no worker is left alone with one at the end."""
    longest = ("test_scale.py", "stops_itself", "test_install.py")
    items.sort(key=lambda item: not any(name in item.nodeid for name in longest))
