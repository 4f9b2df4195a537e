"""Checks that are given a submission run in the sandbox, and the sandbox never decides a verdict unsaid."""

import pytest
from quests.test_quests import _no_engine_is_left  # noqa: F401

import replan
from replan.activities.asks.confinement import foreseen, met
from replan.planner.evidence import Fact
from replan.planner.plan.model import Node, Sandbox
from replan.planner.scrutiny.exposure import hands_over

GIVEN = {"V": "${{ output }}"}


def scan(cli, **gate):
    items = cli.write("items.txt", "a\nb\nc\nd\n")
    return replan.Quest.scan(items, cli.write("gate.json", {"prompt": "p", **gate}), cli.id)


@pytest.mark.parametrize(
    ("node", "is_given"),
    [
        ({"post": {"cmd": ["grep", "${{ output.word }}"]}}, True),
        ({"sealed": {"tests": "t"}, "env": GIVEN}, True),
        ({"review": {"call": "m:f"}}, True),
        ({"post": [{"cmd": ["test", "${{ item }}"]}, {"expr": "output == 1"}]}, False),
        ({"post": {"http": "${{ output.source }}"}, "env": GIVEN}, False),
    ],
)
def test_which_checks_are_given_the_submission(node, is_given):
    assert hands_over(Node(**node)) == is_given


def test_submitted_code_is_confined_and_a_refusal_costs_no_try(cli, site):
    outside = cli.write("../outside", "kept").resolve()
    cli.write("known.txt", "pear")
    with scan(cli, post={"cmd": 'bash -c "$V"', "env": GIVEN}) as quest:
        failed = quest.submit("0", "grep -q fig known.txt")
        assert (failed.verdict, failed.facts[-1].where) == ("FAIL", "the sandbox")
        assert quest.submit("0", f"echo lost > {outside}; grep -q pear known.txt").verdict == "PASS"
        for item, code, key in [
            ("1", f"cat {outside}", f"read: [{outside}]"),
            ("2", f"exec 3<> /dev/tcp/127.0.0.1/{site.server_port}", "network: true"),
            ("3", "echo fig >> known.txt", "changed known.txt"),
        ]:
            judged = quest.submit(item, code)
            assert (judged.verdict, judged.tries, key in judged.facts[0].actual) == ("REVIEW", 0, True)
    assert (outside.read_text(), cli.lines("known.txt")) == ("kept", ["pear"])


@pytest.mark.parametrize("sandbox", [{"network": True}, False])
def test_a_gate_that_needs_the_network_is_told_the_key(cli, site, sandbox):
    site.replies["/pear"] = [(200, "text/plain", "")]
    cli.write(
        "look.py", f"from urllib.request import urlopen\ndef up(output): return bool(urlopen('{site.url}/' + output))"
    )
    with pytest.raises(replan.BadInput, match=r"look.py uses the network.*`sandbox: \{network: true\}`"):
        scan(cli, post={"call": "look:up"})
    with scan(cli, post={"call": "look:up"}, sandbox=sandbox) as quest:
        assert quest.submit("0", "pear").verdict == "PASS"


def test_an_ask_in_a_plan_is_confined_too(cli):
    outside = cli.write("../blocked.txt", "fig").resolve()
    nodes = {
        "runs": {"ask": "p", "post": {"cmd": 'bash -c "$V"', "env": GIVEN}},
        "looks": {"ask": "p", "post": {"cmd": f'! grep -sq "$V" {outside}', "env": GIVEN}},
        "sealed": {"ask": "p", "sealed": {"cmd": f'grep -q "$V" {outside}', "env": GIVEN}},
    }
    replan.Plan.load(cli.write("plan.json", {"nodes": nodes})).run(id=cli.id)
    with replan.Quest(cli.id) as quest:
        assert quest.submit("runs", "touch litter").verdict == "PASS"
        looked, sealed = quest.submit("looks", "fig"), quest.submit("sealed", "fig")
    assert (looked.verdict, sealed.verdict, (cli.dir / "litter").exists()) == ("REVIEW", "REVIEW", False)
    assert "`sandbox: true` in the `ask`" in looked.facts[0].actual and "blocked" not in str(sealed.facts)


@pytest.mark.parametrize(
    ("script", "key"),
    [
        (
            "import os, urllib.parse\n# see curl\nprint(1 >> 2, open('list.txt'), os.environ['V'], '/usr/bin/env')",
            None,
        ),
        ("import requests", "{network: true}"),
        ("import os\nos.environ.get('API_KEY')", "{env: [API_KEY]}"),
        ("open(expanduser('~/list.txt'))", "{read: [~/list.txt]}"),
        ("open('../outside.txt')", "{read: [../outside.txt]}"),
        ("open('seen.txt', 'a')", "{}"),
    ],
)
def test_what_a_script_would_lack(tmp_path, script, key):
    (workspace := tmp_path / "work").mkdir()
    (workspace / "check.py").write_text(script)
    (tmp_path / "outside.txt").touch()
    node = Node(ask={"prompt": "p", "final": True}, post={"cmd": "python3 check.py", "env": GIVEN})
    lacks = foreseen(node, Sandbox(), workspace, [], {"API_KEY": "k", "V": "v"})
    assert [f"`sandbox: {key}`" in fact.actual for fact in lacks] == [True] * bool(key)


def test_a_file_that_is_missing_outside_too_is_no_refusal(tmp_path):
    facts = [Fact("cmd", "exit 0", f"cat: {tmp_path}/none: No such file or directory")]
    assert met(Node(), facts, Sandbox(), tmp_path / "work") == []
