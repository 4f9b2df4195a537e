"""What the MCP server admits and shows, in this process."""

import asyncio
import json
from contextlib import ExitStack
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic_core import to_json

from replan.activities.home import lock
from replan.activities.ledger.store import Ledger, Receipt
from replan.client.create import create
from replan.client.proposers import ProposerChoice
from replan.mcp.plans import MOST_RUNNING, Intake
from replan.mcp.seats import Seats
from replan.mcp.service import as_meant
from replan.mcp.settings import Settings
from replan.mcp.sight import PAGE_BYTES, Sight
from replan.mcp.tools import tools
from replan.planner.errors import BadInput, PlanError
from replan.planner.evidence import Fact
from replan.planner.plan.expressions import as_text
from replan.planner.plan.load import load_plan
from replan.planner.plan.model import Node, Plan
from replan.planner.run.messages import Entry
from replan.planner.scrutiny import untrusted

RUN, CHECK = {"run": "true"}, {"cmd": "true"}
PANEL = {"models": [{"command": name} for name in "abc"], "questions": "Good?"}
OF_A_PLAN = {
    "requires": CHECK, "alternatives": {"nodes": {"b": RUN}}, "secrets": "HOME", "tools": {"t": {"mcp": "true"}},
    "sandbox": {"network": True}, "protect": [], "writes": "tests/", "notify": "json://localhost", "remind": 1,
}  # fmt: skip
OF_A_NODE = {
    "call": {"call": "m:f"}, "with": {"call": "m:f", "with": {}}, "http": {"http": "http://localhost"},
    "tool": {"tool": "t"}, "generate": {"generate": "x"}, "score": {"generate": "x", "score": "true"},
    "ask": {"ask": "x"}, "review": {"ask": "x", "review": CHECK}, "judges": {"ask": "x", "judges": PANEL},
    "sealed": RUN | {"sealed": CHECK}, "happened": RUN | {"happened": CHECK}, "queue": RUN | {"queue": "q"},
    "fallbacks": RUN | {"fallbacks": RUN}, "undo": RUN | {"undo": RUN}, "writes": RUN | {"writes": "tests/"},
    "alternatives": RUN | {"alternatives": {"nodes": {"b": RUN}}},
}  # fmt: skip
ELSE = {
    "nodes.a.proposed": {"nodes": {"a": RUN | {"proposed": False}}},
    "nodes.a.env.LD_PRELOAD": {"nodes": {"a": RUN | {"env": {"LD_PRELOAD": "x.so"}}}},
    "nodes.a.pre[0].call": {"nodes": {"a": RUN | {"pre": {"call": "m:f"}}}},
    "nodes.a.post[0].env": {"nodes": {"a": RUN | {"post": CHECK | {"env": {"BASH_ENV": "x"}}}}},
    "nodes.a.post[0].run": {"nodes": {"a": RUN | {"post": {"tests": "t", "run": "x"}}}},
    "done_when[0].http": {"done_when": {"http": "http://localhost"}},
    "nodes": {"goal": "x", "done_when": CHECK, "nodes": {}},
    "budget.tokens": {"budget": {"tokens": 200_001}},
    "parallel": {"parallel": 17},
}


@pytest.fixture
def ledger():
    with Ledger() as ledger:
        yield ledger


@pytest.fixture
def settings(tmp_path):
    (workspace := tmp_path / "project" / "work").mkdir(parents=True)
    return Settings(workspace, False, ProposerChoice(), ())


def stored(ledger, id, workspace, plan):
    workspace.mkdir(exist_ok=True)
    return create(ledger, load_plan(json.dumps(plan), "plan"), id, workspace).run


def test_each_key_is_sandboxed_or_refused_by_name(ledger, settings):
    assert set(Plan.model_fields) == untrusted.PLAN_KEYS | set(OF_A_PLAN)
    assert {key.rstrip("_") for key in Node.model_fields} == untrusted.NODE_KEYS | set(OF_A_NODE)
    cases = ELSE | {key: {key: value} for key, value in OF_A_PLAN.items()}
    for key, node in OF_A_NODE.items():
        cases[f"nodes.a.{key}"] = {"tools": {"t": {"call": "m:f"}}, "nodes": {"a": node}}
    for path, keys in cases.items():
        plan = {"nodes": {"a": RUN}} | keys
        Intake(ledger, replace(settings, trusts_plans=True)).admit(plan)
        with pytest.raises(PlanError) as refusal:
            Intake(ledger, settings).admit(plan)
        assert "--trust-plans" in {each.path: each.message for each in refusal.value.problems}[path]


def test_a_proposer_cannot_weaken_an_agents_checks(ledger, settings):
    sent = {"nodes": {"a": RUN | {"post": CHECK}}, "done_when": CHECK}
    plan = Intake(ledger, replace(settings, choice=ProposerChoice(proposer="true"))).admit(sent)
    assert [(node.proposed, node.replaceable) for node in plan.nodes.values()] == [(True, False)] * 2


@pytest.mark.parametrize(
    ("folder", "script", "refused"),
    [
        ("project", "check.sh", True),
        ("project/work/gate", "check.sh", True),
        ("project/gate", "../work/check.sh", True),
        ("project/work-gate", "check.sh", False),
    ],
)
def test_a_plan_stays_out_of_other_runs_way(ledger, settings, tmp_path, folder, script, refused):
    intake = Intake(ledger, settings)

    def is_refused():
        try:
            intake.admit({"nodes": {"a": RUN}})
        except PlanError as error:
            return "--workspace of its own" in str(error)
        return False

    for stage in ("post", "sealed"):
        stored(ledger, stage, tmp_path / folder, {"nodes": {"a": {"ask": "x", stage: {"cmd": f"bash {script}"}}}})
        assert is_refused() == refused
        ledger.append(stage, [Entry(1, 1.0, None, "status", {"status": "verified"})])
        assert is_refused() == (refused and stage == "sealed")


@pytest.mark.parametrize(("folder", "script"), [("project", "check.sh"), ("project/gate", "../work/check.sh")])
def test_a_gate_is_not_set_up_in_the_way_of_an_agents_plan(ledger, settings, tmp_path, folder, script):
    run = Intake(ledger, settings).create_run({"nodes": {"a": RUN}}, "early")
    gate = {"nodes": {"a": {"ask": "x", "post": {"cmd": f"bash {script}"}}}}
    with pytest.raises(BadInput, match="replan cancel proposed:early"):
        stored(ledger, "gate", tmp_path / folder, gate)
    stored(ledger, "elsewhere", tmp_path / "elsewhere", gate)
    ledger.append(run.id, [Entry(1, 1.0, None, "status", {"status": "aborted"})])
    stored(ledger, "gate", tmp_path / folder, gate)


def test_only_so_many_of_an_agents_plans_run_at_once(ledger, settings):
    intake, plan = Intake(ledger, settings), {"nodes": {"a": RUN}}
    with ExitStack() as drivers:
        for number in range(MOST_RUNNING):
            drivers.enter_context(lock(ledger.home.run(intake.create_run(plan, f"r{number}").key).driver_lock))
        with pytest.raises(BadInput, match="wait with run_status"):
            intake.create_run(plan, "more")
        assert intake.create_run(plan, "r0").id == "proposed:r0"
    intake.create_run(plan, "more")


@pytest.mark.parametrize("output", ["é" * 200_000, [{"a": "b" * 99}] * 9000, 7], ids=range(3))
def test_of_a_large_output_only_the_start_is_read(ledger, settings, output):
    run = stored(ledger, "out", settings.workspace, {"nodes": {"a": RUN}})
    content = json.dumps(output).encode()
    ledger.save(Receipt("out", "a", 1, "finished", output=ledger.pack("out", content)))
    ledger.append("out", [Entry(1, 1.0, "a", "verified", {})])
    (row,) = Sight(ledger, settings).report(run, None, 0).nodes
    cut = f"{as_text(output)[:500]}... ({len(content):,} bytes in all)"
    assert row.output == (cut if len(content) > 500 else output)


def test_the_home_folder_and_the_proposers_are_no_workspace(ledger, settings, monkeypatch):
    monkeypatch.setenv("HOME", str(settings.workspace / "me"))
    with pytest.raises(PlanError, match="home folder"):
        Intake(ledger, settings).admit({"nodes": {"a": RUN}})
    monkeypatch.chdir(settings.workspace.parent)
    assert Settings.checked(settings.workspace, False, None, None, "python3 mend.py", ()).has_proposer
    with pytest.raises(BadInput, match="outside --workspace"):
        Settings.checked(settings.workspace, False, None, None, "python3 work/mend.py", ())


def test_a_server_shows_only_its_own_runs_and_servers_hold_their_own_items(ledger, settings, tmp_path):
    for id, folder in (("here", settings.workspace), ("there", tmp_path / "there")):
        stored(ledger, id, folder, {"nodes": {"a": {"ask": "x"}}})
    narrow = Settings.checked(None, False, None, None, None, ["there"])
    assert [each.run for each in Sight(ledger, settings).runs(0).found] == ["here"]
    assert [each.quest for each in Sight(ledger, narrow).quests(0).found] == ["there"]
    assert "start_plan" not in tools(narrow)
    with pytest.raises(BadInput, match="no quest or run"):
        Sight(ledger, narrow).history("here", None, 0)

    async def name(seats):
        async with seats.at("there") as seat:
            return seat.name

    first, second = Seats(narrow), Seats(narrow)
    assert asyncio.run(name(first)) == asyncio.run(name(first)) != asyncio.run(name(second))


def test_pages_are_small_whole_and_without_a_held_bridges_sealed_checks(ledger, settings):
    run = stored(ledger, "big", settings.workspace, {"nodes": {f"n{i}": RUN for i in range(120)}})
    bridge = {"nodes": {"b": RUN | {"sealed": [{"cmd": "xyzzy"}]}}}
    facts = [Fact("the bridge", None, bridge), *[Fact("stderr", None, "x" * 1500)] * 20]
    held = {"reason": "unstable", "facts": facts, "answers": [], "about_requires": False}
    ledger.append("big", [Entry(i + 1, i, f"n{i}", "escalated", held | {"id": f"e{i}"}) for i in range(120)])
    sight = Sight(ledger, settings)
    for key, read in (
        ("found", sight.inbox),
        ("found", lambda after: sight.history("big", None, after)),
        ("nodes", lambda after: sight.report(run, None, after)),
    ):
        after, nodes = 0, []
        while after is not None:
            page = read(after)
            assert len(text := to_json(page)) < PAGE_BYTES + 200
            assert b"xyzzy" not in text
            after, nodes = page.more, nodes + [getattr(row, "node", None) or row.id for row in getattr(page, key)]
        assert nodes == [f"n{i}" for i in range(120)]


@given(st.integers() | st.text('07[]"') | st.lists(st.integers(), max_size=2))
def test_text_stays_text_and_data_may_come_as_text(value):
    text = json.dumps(value)
    assert as_meant(text, "an example") == text
    assert as_meant(text, None) == (value if isinstance(value, dict | list) else text)
    assert as_meant(text, {}) == as_meant(text, 0) == value
