"""The console's API: who may use it, what an answer sets going, and paging."""

import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx
import psutil
import pytest

from replan.activities.ledger.store import Ledger
from replan.cli import output
from replan.console import routes
from replan.views.model import Escalation
from support.cli import until


def status(console, run):
    return console.get(f"/runs/{run}")["status"]


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({}, 200),
        ({"Authorization": ""}, 401),
        ({"Authorization": "Bearer wrong"}, 401),
        ({"Authorization": "Bearer é".encode()}, 401),
        ({"Origin": "https://example.org"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "example.org"}, 403),
    ],
)
def test_the_api_needs_the_token_and_its_own_origin_and_host(console, headers, code):
    read = console.api.get("/runs", headers=headers)
    assert read.status_code == code
    assert "default-src 'none'" in read.headers["content-security-policy"]
    assert not {"set-cookie", "access-control-allow-origin"} & set(read.headers)
    assert console.api.post("/runs/absent/resume", headers=headers).status_code == (400 if code == 200 else code)


def test_it_listens_on_loopback_and_names_a_port_that_is_taken(cli, console):
    sockets = psutil.Process(console.process.pid).net_connections()
    ((ip, port),) = [each.laddr for each in sockets if each.status == psutil.CONN_LISTEN]
    assert ip == "127.0.0.1"
    assert f"cannot listen on port {port}" in cli("console", "--no-open", "--port", port, code=2).stderr


def test_one_of_two_racing_answers_wins_and_closing_a_console_kills_nothing(cli, console, open_console):
    plan = """
        nodes:
          a: {run: exit 1, fallbacks: [{run: exit 2}]}
          b: {needs: [a], run: 'until [ -e go ]; do sleep 0.05; done', approve: true}
    """
    process = cli.launch(plan)
    other = open_console(cli, {"REPLAN_TEMPORAL_UI_URL": "https://temporal.example.org/"})
    cli.finish(process, 3)
    link = other.get(f"/runs/{cli.id}")["temporal_url"]
    assert link.startswith(f"https://temporal.example.org/namespaces/default/workflows/{cli.id}%40")
    (case,) = console.get(f"/runs/{cli.id}/node", node="a")["cases"]
    assert (case["action"], case["replacement"], case["blocked"]) == ("run: exit 1", "run: exit 2", ["b"])

    def race(racer):
        return racer.answer(cli.id, "e1", choice="run", run=f"echo {racer.url} >> ran")

    with ThreadPoolExecutor() as pool:
        won, *lost = sorted(pool.map(race, [console, console, other]), key=lambda reply: reply.status_code)
    assert [reply.status_code for reply in (won, *lost)] == [200, 400, 400]
    assert all(re.search("e1 (was already answered|is not open)", reply.json()["error"]) for reply in lost)
    until(lambda: console.get(f"/runs/{cli.id}")["waiting"] == ["b"])
    assert cli.lines("ran") == [f"http://127.0.0.1:{won.url.port}"]

    other.answer(cli.id, "e2", choice="approve").raise_for_status()
    os.killpg(other.process.pid, signal.SIGINT)
    assert other.process.wait(30) == 0
    cli.write("go", "")
    until(lambda: status(console, cli.id) == "verified")


def test_without_the_secrets_an_answer_is_recorded_and_nothing_runs(cli, console):
    plan = "{secrets: [API_KEY], nodes: {a: {run: 'echo ${#API_KEY} >> ran', approve: true}}}"
    cli.run(plan, code=3, env={"API_KEY": "hunter22"})
    for reply, why in [
        ({"choice": "retry"}, "takes --approve"),
        ({"choice": "run"}, "needs a value"),
        ({"choice": "approve", "run": "true"}, "does not go with"),
        ({"choice": "abort", "undo": True}, "no verified node"),
        ({"choice": "bridge", "bridge": "nodes: ["}, "bridge:"),
        ({"choice": "shrug"}, "body.choice"),
    ]:
        assert why in console.answer(cli.id, "e1", **reply).json()["error"]

    result = console.answer(cli.id, "e1", choice="approve").json()
    assert result["needs_resume"]
    assert "API_KEY" in result["message"]
    assert result["message"].endswith(f"replan resume {cli.id}")
    assert console.api.post(f"/runs/{cli.id}/resume").status_code == 400
    assert (status(console, cli.id), cli.lines("ran")) == ("interrupted", [])
    cli("resume", cli.id, env={"API_KEY": "hunter22"})
    assert cli.lines("ran") == ["8"]


@pytest.mark.own_worker
def test_a_run_does_not_go_on_with_the_consoles_value_of_a_variable(cli, console):
    cli.run("nodes: {a: {run: 'echo ${STAGE:-live} >> ran', approve: true}}", code=3, env={"STAGE": "trial"})
    result = console.answer(cli.id, "e1", choice="approve").json()
    assert result["needs_resume"]
    assert "$STAGE" in result["message"]
    cli("resume", cli.id, env={"STAGE": "trial"})
    assert cli.lines("ran") == ["trial"]


def test_large_things_come_in_pages_and_tails_and_a_budget_follows_its_answer(cli, console):
    chain = {f"n{i}": {"run": "true", "when": "false", "needs": [f"n{i - 1}"] * bool(i)} for i in range(100)}
    group = {"for_each": list(range(120)), "run": "true", "when": "item < 0"}
    noisy = {"needs": ["n99"], "run": "seq 100000; exit 1"}
    cli.run({"budget": {"replans": 1}, "nodes": {"noisy": noisy, "group": group, **chain}}, code=3)
    run = f"/runs/{cli.id}"

    graph = console.get(f"{run}/graph")
    assert (graph["page"], graph["pages"], graph["total"], graph["items"][-1]["id"]) == (2, 2, 102, "noisy")
    assert (graph["items"][0]["needs"], graph["items"][0]["elsewhere"]) == ([], 1)
    assert console.get(f"{run}/graph", around="group[7]")["items"][0]["items"] == {"skipped": 120}
    assert len(console.get(f"{run}/nodes", search="group[", page=2)["items"]) == 20
    (log,) = console.get(f"{run}/logs", node="noisy")["logs"]
    assert log["cut"]
    assert log["text"].endswith("\n100000")
    assert len(log["text"]) <= 65536 < log["bytes"]
    assert console.api.get(f"{run}/node", params={"node": "nosy"}).status_code == 404

    console.answer(cli.id, "e1", choice="budget", budget={"replans": "5", "deadline": "2h"}).raise_for_status()
    ceilings = {each["name"]: each["ceiling"] for each in console.get(run)["budgets"]}
    assert (ceilings["replans"], ceilings["deadline"], ceilings["tokens"]) == (5, 7200, 200_000)


def test_resume_and_the_link_to_temporals_ui(fresh, open_console):
    plan = "nodes: {a: {run: 'touch began; until [ -e go ]; do sleep 0.05; done'}}"
    process = fresh.launch(plan, env={"REPLAN_TEMPORAL_UI": "1"})
    console = open_console(fresh)
    until((fresh.dir / "began").exists)
    ui, _, path = console.get(f"/runs/{fresh.id}")["temporal_url"].partition("/namespaces/")
    address = f"{ui}/api/v1/namespaces/{path}"
    found = until(lambda: httpx.get(address, trust_env=False).json().get("workflowExecutionInfo"))
    assert found["execution"]["workflowId"].startswith(f"{fresh.id}@")
    sockets = psutil.Process(fresh.server_pid()).net_connections()
    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}

    process.kill()
    fresh.kill_server()
    until(lambda: status(console, fresh.id) == "interrupted")
    fresh.write("go", "")
    console.api.post(f"/runs/{fresh.id}/resume").raise_for_status()
    until(lambda: status(console, fresh.id) == "verified")
    assert console.get(f"/runs/{fresh.id}")["temporal_url"] is None  # The console did not ask for a UI.


def test_an_escalation_that_cannot_be_read_does_not_hide_the_others(cli, monkeypatch, capsys):
    with Ledger() as ledger:
        lost = Escalation("gone", "e1", "a", "review", [], ["retry", "abort"], 0.0)
        monkeypatch.setattr("replan.views.searches.behind", lambda *_: {}[0])
        output.print_inbox([lost, replace(lost, id="e2")])
        assert capsys.readouterr().out.count("could not be read") == 2
        monkeypatch.setattr("replan.views.summary.waiting", lambda _: [lost])
        inbox = next(each.endpoint for each in routes.routes(ledger).routes if each.path.endswith("/inbox"))
        assert list(inbox().items[0].answers) == ["retry", "abort"]
