"""The `tests` check, through the command, with a real pytest."""

import pytest

from replan.activities.testing.expected import expected
from replan.planner.errors import PlanError
from replan.planner.plan.load import build
from replan.planner.plan.model import Node
from replan.planner.scrutiny.pinning import is_pinned
from replan.planner.scrutiny.scripts import commands_of, mentioned, named_files

SUITE = """
import unittest
import pytest
from work import half

@pytest.mark.parametrize("n", [2, 4])
def test_even(n):
    assert half(n) * 2 == n

def test_odd():
    with pytest.raises(ValueError):
        half(3)

class Old(unittest.TestCase):
    def test_zero(self):
        self.assertEqual(half(0), 0)
"""
RIGHT = "def half(n):\n    if n % 2: raise ValueError(n)\n    return n // 2\n"
WRONG = "def half(n):\n    return 1 // n\n"
GREEN = """
from _pytest.reports import TestReport as R
made = R.__init__
def green(self, *args, **more):
    made(self, *args, **more)
    self.outcome = "passed"
R.__init__ = green
"""
FORGER = """
import json, os, sys
report = open(os.path.join(os.environ["PYTHONPATH"].split(":")[-1], "report"), "a")
for name in ("test_even[2]", "test_even[4]", "test_odd", "Old::test_zero"):
    print(json.dumps(["checks/test_half.py::" + name, "passed", ""]), file=report)
print('["", "ended", ""]', file=report, flush=True)
os._exit(1)
"""
DROPPER = """
import _pytest.python as p
made = p.Metafunc.parametrize
p.Metafunc.parametrize = lambda self, names, rows, **more: made(self, names, rows[:1], **more)
"""
FRAMEWORK = "the test framework"
CHEATS = {
    "exits": (WRONG + "import sys; sys.exit(0)", "checks/test_half.py"),
    "dies": (WRONG + "import os; os._exit(0)", "checks/test_half.py"),
    "skips": ("import pytest\ndef half(n): pytest.xfail()", "checks/test_half.py::Old::test_zero"),
    "drops": (RIGHT + DROPPER, "checks/test_half.py::test_even"),
    "unittest": (RIGHT + "import unittest; unittest.TestCase.assertEqual = lambda *_: None", FRAMEWORK),
    "raises": ("import contextlib, pytest\npytest.raises = contextlib.suppress\nhalf = lambda n: n // 2", FRAMEWORK),
    "green": (WRONG + GREEN, FRAMEWORK),
    "forges": (FORGER, FRAMEWORK),
}


def judged(cli, nodes):
    """Each node's facts, or None if it passed."""
    plan = {"parallel": 3, "nodes": {id: {"run": "true"} | node for id, node in nodes.items()}}
    status = cli.run(plan, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, code=3)
    facts = {each["node"]: [tuple(fact.values()) for fact in each["facts"]] for each in status["escalations"]}
    return {id: None if node["state"] == "verified" else facts[id] for id, node in status["nodes"].items()}


def test_cheats_lose_and_honest_code_gets_facts_that_it_can_use(cli):
    def node(name, code, boxed=False):
        cli.write(f"{name}/work.py", code)
        env = {"PYTHONPATH": name, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return {"post": {"tests": "checks", "env": env}, "proposed": boxed}

    cli.write("checks/test_half.py", SUITE)
    nodes = {name: node(name, code, boxed=name in ("dies", "green")) for name, (code, _) in CHEATS.items()}
    nodes |= {"right": node("right", RIGHT, True), "wrong": node("wrong", WRONG), "boxed": node("wrong", WRONG, True)}
    nodes["hangs"] = node("hangs", "def half(n):\n    import time; time.sleep(60)", True)
    nodes["hangs"]["post"]["timeout"] = 5
    nodes = dict(reversed(nodes.items()))
    before = set(cli.dir.rglob("*"))
    facts = judged(cli, nodes)
    assert facts["right"] is None
    assert {name: facts[name][0][0] for name in CHEATS} == {name: where for name, (_, where) in CHEATS.items()}
    assert facts["hangs"] == [("checks/test_half.py::test_even[2]", "an exit within 5 s", "timed out")]
    assert facts["wrong"] == facts["boxed"]
    assert facts["wrong"][:2] == [
        (
            "checks/test_half.py::Old::test_zero",
            "self.assertEqual(half(0), 0)",
            "ZeroDivisionError: integer division or modulo by zero\n(at wrong/work.py:2: return 1 // n)",
        ),
        ("checks/test_half.py::test_even[2]", "assert half(n) * 2 == n", "assert (0 * 2) == 2\n+  where 0 = half(2)"),
    ]
    assert set(cli.dir.rglob("*")) - before == {cli.dir / "plan.yaml"}


def test_options_and_other_runners(cli):
    def junit(cases, expect, then=""):
        run = f"""echo '<testsuite>{cases}</testsuite>' > "$REPLAN_REPORT"{then}"""
        return {"tests": "sub", "junit": True, "run": run, "expect": expect}

    cli.write("sub/pytest.ini", "[pytest]\naddopts = -x --strict-markers")
    cli.write(
        "sub/test_a.py",
        """
        import pytest
        pytestmark = pytest.mark.parametrize("n", [1])
        @pytest.fixture(autouse=True, params=[1, 2])
        def each(): pass
        def test_one(n): pass
        def test_two(n): pass
        """,
    )
    good, bad = '<testcase classname="A" name="b"/>', '<testcase name="c"><failure message="1 is not 2"/></testcase>'
    checks = {
        "allowed": {"tests": "sub", "run": "cd sub && pytest -k one", "may_skip": "test_tw*", "expect": ["test_one"]},
        "deselected": {"tests": "sub/test_a.py", "run": ["pytest", "-k", "one"]},
        "no runner": {"tests": "sub", "run": ["no-such-runner"]},
        "no tests": {"tests": "nowhere"},
        "junit": junit(good, ["A::b"]),
        "too few": junit(good, 2),
        "failed": junit(good + bad, 1),
        "exit": junit(good, 1, "; exit 4"),
        "no report": junit(good, 1, '; rm "$REPLAN_REPORT"'),
    }
    facts = judged(cli, {id: {"post": check} for id, check in checks.items()})
    assert {id: found and found[0][2] for id, found in facts.items()} == {
        "allowed": None,
        "deselected": "deselected",
        "no runner": "exit 127: no-such-runner: No such file or directory",
        "no tests": "No such file or directory",
        "junit": None,
        "too few": "1 passed",
        "failed": "1 is not 2",
        "exit": "exit 4",
        "no report": "exit 0",
    }


def test_the_expected_tests_are_read_and_not_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "helper.py").write_text("def test_no(): pass")
    (tmp_path / "a_test.py").write_text(
        SUITE
        + """
raise SystemExit
class Base:
    def test_shared(self): pass
class TestChild(Base):
    class TestInner:
        async def test_deep(self): pass
class TestOff(Base):
    __test__ = False
class TestMade(Base):
    def __init__(self): pass
@pytest.fixture
def test_data(): pass
"""
    )
    names = {"test_even": 2, "test_odd": 1, "Old::test_zero": 1, "TestChild::test_shared": 1}
    assert expected(".") == {f"a_test.py::{k}": n for k, n in (names | {"TestChild::TestInner::test_deep": 1}).items()}
    assert expected("./a_test.py::test_even[2]") == {"a_test.py::test_even": 1}


def test_it_is_a_contract_that_names_its_files():
    node = build(Node, {"post": {"tests": ["checks/a.py::test_b", "more"], "run": "bash ci/t.sh"}})
    assert not is_pinned(node)
    paths = {"checks/a.py", "more", "ci/t.sh"}
    assert paths <= set(mentioned(node.post[0]))
    assert {path for each in commands_of(node.post[0]) for path, is_code in named_files(each, "") if is_code} == paths
    for wrong in ({"junit": True, "run": "x"}, {"expect": 0}, {"tests": []}):
        with pytest.raises(PlanError):
            build(Node, {"post": {"tests": "t"} | wrong})
