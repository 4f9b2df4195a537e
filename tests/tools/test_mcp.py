"""Calling real MCP servers, over stdio and over streamable HTTP on loopback."""

import os
import shlex
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from replan.activities.processes.control import Cancelled, Control
from replan.activities.tools.base import Failed, NoResult, Output, Server, Unreachable
from replan.activities.tools.mcp import McpServers
from replan.planner.evidence import Fact
from replan.planner.plan.tools import McpServer

PROGRAM = [sys.executable, str(Path(__file__).with_name("mcp_server.py"))]


def server_of(folder, mcp, **spec):
    return Server("box", McpServer(mcp=mcp, **spec), folder, dict(os.environ))


def call(servers, server, tool, seconds=60, **arguments):
    return servers.call(server, tool, arguments, idempotency_key="key-1", deadline=time.time() + seconds)


def eventually(condition):
    patience = time.monotonic() + 15
    while not condition() and time.monotonic() < patience:
        time.sleep(0.02)
    return condition()


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def http_server(port=0):
    with socket.create_server(("127.0.0.1", port)) as listener:
        process = subprocess.Popen([*PROGRAM, str(listener.fileno())], pass_fds=[listener.fileno()])
        port = listener.getsockname()[1]
    try:
        yield port
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def port():
    with http_server() as port:
        yield port


@pytest.fixture(scope="module", params=["stdio", "mcp", "old"])
def shared(request, tmp_path_factory, port):
    """`old` is HTTP with the handshake and the session ids of protocol versions before 2026."""
    folder = tmp_path_factory.mktemp("mcp")
    with closing(McpServers(Control(), {}, folder)) as servers:
        if request.param == "stdio":
            yield servers, server_of(folder, PROGRAM, env={"TOKEN": "hunter22"})
        else:
            yield (
                servers,
                server_of(folder, f"http://127.0.0.1:{port}/{request.param}", headers={"X-Token": "hunter22"}),
            )


@pytest.fixture
def servers(tmp_path):
    with closing(McpServers(Control(), {"hunter22": "[secret]"}, tmp_path)) as servers:
        yield servers


def test_every_page_is_listed_and_a_tool_is_destructive_unless_it_says_otherwise(shared):
    tools = shared[0].list(shared[1])
    assert [tool.effect for tool in tools] == [*["irreversible"] * 2, *["once"] * 2, *["irreversible"] * 4]
    assert (tools[0].name, tools[0].description) == ("add", "Add two numbers.")
    assert tools[0].input_schema["required"] == ["a", "b"]


def test_outputs(shared):
    assert call(*shared, "add", a=1, b=2) == Output({"sum": 3})
    assert call(*shared, "say") == Output("say spoke")
    assert len(call(*shared, "say", size=2**21).value) == 2**21


def test_threads_share_one_server_which_gets_the_key_and_its_settings(shared):
    with ThreadPoolExecutor() as pool:
        seen = [outcome.value for outcome in pool.map(lambda _: call(*shared, "whoami"), range(4))]
    assert {(it["pid"], it["key"], it["token"]) for it in seen} == {(seen[0]["pid"], "key-1", "hunter22")}


def test_reported_failures(shared):
    assert call(*shared, "fail") == Failed([Fact("box.fail", "a result", "fail spoke")], sent=True)
    assert call(*shared, "refuse") == Failed([Fact("box.refuse", "a result", "the database is locked")], sent=True)
    unfit = call(*shared, "add", a=1, b=0.5)
    assert (unfit.sent, unfit.facts[0].where) == (True, "box.add $.sum")


def test_a_bad_call_is_not_sent(shared, tmp_path):
    unknown, misfit = call(*shared, "ad"), call(*shared, "add", a="one", b=2, mark=str(tmp_path / "mark"))
    assert "did you mean 'add'" in unknown.facts[0].actual
    assert misfit.facts[0].where == "box.add $.a"
    assert not (unknown.sent or misfit.sent or (tmp_path / "mark").exists())


def test_a_time_out_is_in_doubt_and_not_sent_again(shared, tmp_path):
    call(*shared, "say")
    outcome = call(*shared, "hang", seconds=0.7, mark=str(tmp_path / "mark"))
    assert outcome == NoResult(Fact("box.hang", "a result", "timed out"))
    assert (tmp_path / "mark").read_text() == "called\n"
    assert eventually((tmp_path / "mark.cancelled").exists)


def test_a_redirect_takes_the_headers_to_no_other_origin(servers, port, tmp_path):
    def by_way_of(host):
        url = f"http://127.0.0.1:{port}/to/http://{host}:{port}/mcp"
        return call(servers, server_of(tmp_path, url, headers={"X-Token": "hunter22"}), "whoami")

    assert by_way_of("127.0.0.1").value["token"] == "hunter22"
    assert not (refused := by_way_of("localhost")).sent
    assert "not followed" in refused.facts[0].actual


def test_a_listing_has_a_time_out_even_if_the_node_has_none(servers, tmp_path, monkeypatch):
    monkeypatch.setattr("replan.activities.tools.connections.LIST_SECONDS", 0.2)
    server = server_of(tmp_path, PROGRAM, env={"NEVER_LISTS": "1"})
    outcome = servers.call(server, "say", {}, idempotency_key="key-1", deadline=None)
    assert (outcome.sent, outcome.facts[0].actual) == (False, "timed out")


def test_only_and_effect(servers, port, tmp_path):
    server = server_of(tmp_path, f"http://127.0.0.1:{port}/mcp", only="wipe", effect="idempotent")
    assert [(tool.name, tool.effect) for tool in servers.list(server)] == [("wipe", "idempotent")]
    assert not call(servers, server, "say").sent


def test_a_gateways_time_out_is_in_doubt(servers, port, tmp_path):
    assert isinstance(call(servers, server_of(tmp_path, f"http://127.0.0.1:{port}/mcp"), "say", gateway=1), NoResult)


def test_a_cancel_abandons_a_call(port, tmp_path):
    control, mark = Control(), tmp_path / "mark"
    with closing(McpServers(control, {}, tmp_path)) as servers, ThreadPoolExecutor() as pool:
        pool.submit(lambda: (eventually(mark.exists), control.cancel()))
        with pytest.raises(Cancelled):
            call(servers, server_of(tmp_path, f"http://127.0.0.1:{port}/mcp"), "hang", mark=str(mark))


def test_an_http_server_that_restarts_and_then_dies(servers, tmp_path):
    with http_server() as port:
        server = server_of(tmp_path, f"http://127.0.0.1:{port}/old")
        assert call(servers, server, "say") == Output("say spoke")
    with http_server(port):
        assert isinstance(call(servers, server, "die", mark=str(tmp_path / "mark")), NoResult)
    assert (tmp_path / "mark").read_text() == "called\n"
    assert not call(servers, server, "say").sent


def test_a_stdio_server_is_started_again_after_it_died(servers, tmp_path):
    server = server_of(tmp_path, PROGRAM)
    idle = psutil.Process(call(servers, server, "whoami").value["pid"])
    idle.kill()
    assert isinstance(call(servers, server, "die", mark=str(tmp_path / "mark")), NoResult)
    assert (tmp_path / "mark").read_text() == "called\n"


def test_a_stdio_server_is_quiet_and_leaves_nothing(servers, tmp_path, capfd):
    command = f"echo not JSON; sleep 60 >/dev/null & echo $! > child; {shlex.join(PROGRAM)}"
    server = replace(server_of(tmp_path, command), env=os.environ | {"TOKEN": "hunter22"})
    seen = call(servers, server, "whoami").value
    servers.close()
    assert seen["cwd"] == str(tmp_path)
    assert gone(seen["pid"])
    assert eventually(lambda: gone(int((tmp_path / "child").read_text())))
    assert "token is [secret]" in (tmp_path / "box.log").read_text()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("mcp", "said"), [(["no-such-program"], "no-such-program"), ("echo bad key hunter22 >&2; exit 1", "key [secret]")]
)
def test_a_server_that_cannot_start_says_why(servers, tmp_path, mcp, said):
    outcome = call(servers, server_of(tmp_path, mcp), "say")
    assert not outcome.sent
    assert said in outcome.facts[-1].actual
    with pytest.raises(Unreachable):
        servers.list(server_of(tmp_path, mcp))


def test_a_server_that_never_answers_was_sent_nothing(servers, tmp_path):
    outcome = call(servers, server_of(tmp_path, "cat > /dev/null"), "say", seconds=0.3)
    assert outcome == Failed([Fact("box.say", "a result", "timed out")], sent=False)


def test_a_stdio_server_dies_with_its_worker(tmp_path):
    code = """
import os, pathlib
from replan.activities.tools.mcp import Control, McpServers, Server
from replan.planner.plan.tools import McpServer
here, spec = pathlib.Path.cwd(), McpServer(mcp="echo $$ > pid.part; mv pid.part pid; exec sleep 60")
McpServers(Control(), {}, here).list(Server("deaf", spec, here, dict(os.environ)))
"""
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path) as worker:
        eventually((tmp_path / "pid").exists)
        worker.kill()
    assert eventually(lambda: gone(int((tmp_path / "pid").read_text())))
