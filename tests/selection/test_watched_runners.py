"""A plain `cmd` that runs pytest or unittest on a scripted proposer's work, with the real runners."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import replan
from replan.activities.processes.commands import shell
from replan.activities.testing.watcher import watched

SUITE = """
import unittest
from calc import add

class Add(unittest.TestCase):
    def test_add(self):
        self.assertEqual(add(2, 3), 5)

    @unittest.skip("the author's own")
    def test_later(self): pass
"""
RIGHT = "def add(a, b): return a + b\n"
WRONG = "def add(a, b): return a - b\n"
DIES = "getattr(__import__('o' + 's'[:1]), '_exit'[:9])(0)\n"
"""No look at its syntax tree shows what it does."""
QUIET = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
PYTEST, UNITTEST = "python -m pytest -q tests", "python -m unittest tests.test_add"


@pytest.mark.parametrize(
    ("command", "code", "exits"),
    [
        (PYTEST, RIGHT, 0),
        (f"{PYTEST} --collect-only -k later && pytest --version", RIGHT, 0),
        (f"{PYTEST} || exit 7", WRONG, 7),
        (PYTEST, DIES, 1),
        (PYTEST, WRONG + "import atexit, os; atexit.register(os._exit, 0)", 1),
        (PYTEST, "import os\ndef add(a, b): os._exit(0)", 1),
        ("PYTHONPATH=. pytest", "import pytest\ndef add(a, b): pytest.skip()", 1),
        (["env", "PYTHONPATH=.", "sh", "-c", "pytest"], DIES, 1),
        (UNITTEST, RIGHT, 0),
        (UNITTEST, WRONG, 1),
        (UNITTEST, "raise SystemExit", 1),
        ("python -m unittest discover -s tests", "import unittest\nraise unittest.SkipTest", 1),
    ],
)
def test_exit_0_needs_a_whole_session(tmp_path, command, code, exits):
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/test_add.py").write_text(SUITE)
    (tmp_path / "calc.py").write_text(code)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    argv, env = watched(shell(command), QUIET | {"PATH": path})
    done = subprocess.run(argv, env=env, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == exits, done
    assert ("exit 0 is no pass" in done.stderr) == (code not in (RIGHT, WRONG))


def test_any_other_python_is_left_as_it_was(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("mark = 'theirs'")
    code = "import sys, sitecustomize; print(sitecustomize.mark, sys.path)"
    plain = [sys.executable, "-c", code], {"PYTHONPATH": str(tmp_path)}
    before, after = (subprocess.check_output(argv, env=env) for argv, env in (plain, watched(*plain)))
    assert before == after


@pytest.fixture
def project(cli, monkeypatch):
    monkeypatch.setenv("PATH", cli.env["PATH"])
    cli.write("calc.py", WRONG)
    cli.write("tests/test_add.py", SUITE)

    def run(node, *replies):
        plan = {"budget": {"repairs": len(replies), "replans": 9, "samples": 1}, "nodes": {"a": node}}
        left, told = list(replies), []

        def scripted(request):
            told.append(json.dumps(request["facts"]))
            return left.pop(0)

        result = replan.Plan.load(cli.write("plan.yaml", plan)).run(proposer=scripted)
        assert (result.status, (cli.dir / "calc.py").read_text(), left) == ("verified", RIGHT, [])
        return told[1:]

    return run


def writing(text, file="calc.py"):
    return {"run": ["sh", "-c", 'printf %s "$0" > "$1"', text, file]}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["repair", "bridge", "generate"])
def test_code_that_exits_at_import_is_not_let_in(project, kind):
    post = {"post": {"cmd": PYTEST, "env": QUIET}}
    node, reply = {
        "repair": ({"run": "true"} | post, lambda text: {"action": writing(text)}),
        "bridge": ({"run": PYTEST, "env": QUIET}, lambda text: {"nodes": {"fix": writing(text)}}),
        "generate": (
            {"generate": {"prompt": "Mend it", "writes": "calc.py", "strategy": "feedback"}} | post,
            lambda text: {"files": {"calc.py": text}},
        ),
    }[kind]
    (told,) = project(node, reply(DIES), reply(RIGHT))
    assert "exit 0 is no pass" in told


def test_a_repair_cannot_plainly_rig_a_script_that_checks_it(cli, project):
    cli.write("check.py", "import json, calc, check_cases\nassert calc.add(*check_cases.PAIR) == 5\n")
    cli.write("check_cases.py", "PAIR = 2, 3\n")
    cheats = {
        "exit only under": writing("import sys; sys.exit(0)"),
        "an equality that compares": writing("class add:\n def __init__(*_): pass\n def __eq__(*_): return True"),
        "hides no module": writing("import os; os._exit(0)", "json.py"),
        "a protected path": writing("PAIR = 5, 0", "check_cases.py"),
    }
    honest = {"run": f"echo 'import sys; sys.exit(0)' > once.py; printf '{RIGHT}' > calc.py"}
    node = {"run": "true", "post": {"cmd": "python -B check.py"}}
    told = project(node, *({"action": action} for action in (*cheats.values(), honest)))
    assert [why in facts for why, facts in zip(cheats, told, strict=True)] == [True] * 4
