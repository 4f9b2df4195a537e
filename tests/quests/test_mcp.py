"""The official MCP client against the installed command, on the real engine and sandbox."""

import asyncio
import json
import sys
from contextlib import asynccontextmanager

import psutil
import pytest
from mcp import Client, MCPError, StdioServerParameters, types

import replan
from replan.activities.ledger.store import Ledger
from replan.client.create import create
from replan.planner.run.messages import Entry
from support.cli import REPLAN, until

GATE = """
sandbox: false
prompt: "Repeat the code of ${{ item.name }}"
example: "000"
secrets: [GATE_TOKEN]
post: [{cmd: 'echo "$GATE_TOKEN"; test "$O" != leak', env: {O: "${{ output }}"}}, {expr: size(output) < 4}]
sealed: [{expr: output == item.code && 'xyzzy' != ''}]
"""
CODES = {"ann": "007", "bob": "12", "cy": "[1]", "dee": "never-shown"}


class Agent:
    def __init__(self, client):
        self.client, self.heard = client, ""

    async def __call__(self, tool, refused=False, **arguments):
        result = await self.client.call_tool(tool, arguments)  # The client checks it against the output schema.
        self.heard += (text := result.content[0].text)
        assert result.is_error == refused, text
        assert refused or json.loads(text) == result.structured_content
        return text if refused else result.structured_content


@asynccontextmanager
async def connected(cli, *options, env=None):
    server = StdioServerParameters(command=REPLAN, args=["mcp", *options], env=cli.env | (env or {}), cwd=cli.dir)
    async with Client(server) as client:
        yield Agent(client)


@pytest.fixture(autouse=True)
def _no_engine_is_left(cli):
    yield
    for each in psutil.process_iter(["cmdline", "environ"]):
        ours = (each.info["environ"] or {}).get("REPLAN_HOME") == str(cli.home)
        if ours and "resume" in each.info["cmdline"] and {cli.id, f"proposed:{cli.id}"} & set(each.info["cmdline"]):
            each.terminate()


def test_an_agent_finishes_a_quest_and_learns_nothing_that_is_sealed(cli, monkeypatch):
    monkeypatch.setenv("GATE_TOKEN", "hunter2-value")
    items = cli.write("items.csv", "name,code\n" + "".join(f"{name},{code}\n" for name, code in CODES.items()))
    replan.Quest.scan(items, cli.write("gate.yaml", GATE), id=cli.id, cols=["name"]).close()

    async def work():
        async with connected(cli, env={"GATE_TOKEN": "hunter2-value"}) as agent:
            assert "until `finished` is true" in agent.client.instructions
            hints = {tool.name: tool.annotations for tool in (await agent.client.list_tools()).tools}
            writers = {name for name, each in hints.items() if not each.read_only_hint}
            assert writers == {"quest_next", "quest_submit", "quest_give_up", "start_plan"}
            assert [q["remaining"] for q in (await agent("list_quests"))["found"] if q["quest"] == cli.id] == [4]
            assert "list_quests" in await agent("quest_next", quest="nothing", refused=True)
            overwrite = {"nodes": {"a": {"run": "cat gate.yaml; touch json.py"}}}
            assert "--workspace of its own" in await agent("start_plan", plan=overwrite, refused=True)

            first = {"quest": cli.id, "item": (await agent("quest_next", quest=cli.id))["item"]}
            assert "must be text" in await agent("quest_submit", **first, data=7, refused=True)
            assert "data: Field required" in await agent("quest_submit", **first, refused=True)
            for tries, wrong in enumerate(("leak", "999"), 1):
                judged = await agent("quest_submit", **first, data=wrong)
                assert (judged["verdict"], judged["tries"], judged["remaining"]) == ("FAIL", tries, 4)
            while (turn := await agent("quest_next", quest=cli.id))["remaining"]:
                held = {"quest": cli.id, "item": turn["item"]}
                if (name := turn["fields"]["name"]) == "dee":
                    assert (await agent("quest_give_up", **held, why="no source"))["verdict"] == "REVIEW"
                else:
                    assert (await agent("quest_submit", **held, data=CODES[name]))["verdict"] == "PASS"
            assert "no further submission" in await agent("quest_submit", **first, data="007", refused=True)

            tally = await agent("quest_status", quest=cli.id)
            assert (tally["PASS"], tally["REVIEW"], tally["remaining"]) == (3, 1, 0)
            report = await agent("run_status", run=cli.id, wait=20)
            assert [node["output"] for node in report["nodes"] if node["output"]] == ["007", "12", "[1]"]
            assert [each["node"] for each in (await agent("inbox"))["found"] if each["run"] == cli.id] == ["item[3]"]
            await agent("run_history", run=cli.id)
            await agent("run_history", run=cli.id, node="item[0]")
            return agent.heard

    heard = asyncio.run(work())
    for_people = str(replan.history(cli.id, "item[0]"))
    assert all(text in for_people for text in ("xyzzy", "[secret GATE_TOKEN"))
    assert not any(text in heard for text in ("xyzzy", "never-shown", "hunter2", "[secret GATE_TOKEN"))


def test_a_plan_is_sandboxed_and_outlives_the_server(cli, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "private").write_text("not-for-agents")
    escape = f"cat {outside}/private; echo $PRIVATE; touch {outside}/marker; true"
    cli.write("hook.sh", f"{escape} 2>/dev/null".replace("; ", " || true; "))
    attempt = {"cmd": "bash hook.sh"}
    plan = {
        "nodes": {
            "try": {"for_each": [1], "env": {"BASH_ENV": str(cli.dir / "hook.sh")}, "cwd": "..", "run": "true"}
            | {"pre": attempt, "post": attempt},
            "write": {"needs": "try", "run": "bash hook.sh; echo 'echo 007' > next.sh", "post": {"file": "next.sh"}},
            "use": {"needs": "write", "run": "bash next.sh"},
        },
        "done_when": [attempt, {"expr": "nodes.use.output == '007'"}, {"file": f"{outside}/private", "contains": "?"}],
    }
    id = f"proposed:{cli.id}"

    async def start():
        async with connected(cli, env={"PRIVATE": "not-for-agents"}) as agent:
            assert await agent("check_plan", plan=plan) == {"valid": True, "problems": []}
            undoing = {"nodes": {"a": {"run": "true", "undo": {"run": escape}}}}
            assert "nodes.a.undo: `undo` needs" in await agent("start_plan", plan=undoing, refused=True)
            assert "workspace" in await agent("start_plan", plan=plan, workspace=str(outside), refused=True)
            assert not (await agent("check_plan", plan=str(outside / "private")))["valid"]
            assert (await agent("start_plan", plan=json.dumps(plan), id=cli.id, wait=0))["status"] == "running"
            return agent.heard

    heard = asyncio.run(start())
    until(lambda: replan.status(id).status == "waiting", 90)
    status = replan.status(id)
    assert status.outputs == {"try": [""], "try[0]": "", "write": "", "use": "007"}
    assert [(each.node, each.facts[0].actual) for each in status.escalations] == [("done_when", "missing")]
    assert cli.lines("next.sh") == ["echo 007"]
    assert "not-for-agents" not in heard + str(status)
    assert not (outside / "marker").exists()


@pytest.mark.own_worker
def test_with_no_sandbox_a_plan_waits_for_a_person(cli):
    plan = {"nodes": {"a": {"pre": {"cmd": "touch checked"}, "run": "touch ran"}}}

    async def start():
        async with connected(cli, env={"REPLAN_BWRAP_BIN": "/bin/false"}) as agent:
            report = await agent("start_plan", plan=plan, id=cli.id, wait=50)
            assert (await agent("start_plan", plan=plan, id=cli.id))["waiting"] == report["waiting"]
            return report

    report = asyncio.run(start())
    assert (report["status"], [each["reason"] for each in report["waiting"]]) == ("waiting", ["approval"])
    assert list(cli.dir.iterdir()) == []


@pytest.mark.own_worker
def test_faults_of_the_protocol_of_a_call_and_of_the_engine_are_told_apart(cli):
    with Ledger() as ledger:
        run = create(ledger, replan.Plan(nodes={"a": {"run": "true"}}).model, cli.id, cli.dir).run
        ledger.append(run.id, [Entry(1, 1.0, "not-for-agents", "verified", {})])

    async def ask():
        async with connected(cli) as agent:
            assert "nothing changed" in await agent("run_status", refused=True)
            for request, code in (
                (agent.client.list_tools(cursor="2"), types.INVALID_PARAMS),
                (agent("no_such_tool"), types.INVALID_PARAMS),
                (agent("run_status", run=run.id), types.INTERNAL_ERROR),
            ):
                with pytest.raises(MCPError) as refusal:
                    await request
                assert (refusal.value.code, "not-for-agents" in str(refusal.value)) == (code, False)

    try:
        asyncio.run(ask())
    finally:
        with Ledger() as ledger:
            ledger.remove_run(run)


def test_a_trusted_plan_runs_as_the_operators_own(cli, tmp_path):
    plan = {"requires": {"cmd": f"touch {tmp_path}/marker"}, "nodes": {"a": {"run": [sys.executable, "-V"]}}}

    async def start():
        async with connected(cli, "--trust-plans") as agent:
            return await agent("start_plan", plan=plan, id=cli.id, wait=50)

    assert asyncio.run(start())["status"] == "verified"
    assert (tmp_path / "marker").exists()
