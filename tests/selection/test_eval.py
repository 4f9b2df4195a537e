"""`replan eval` and its suites. The model is a scripted one, on loopback."""

import json
import signal
import sys
from types import ModuleType

import pytest
from proposers.fake_provider import FakeProvider, Hangs, Refuses, Says

from replan.evals.suite import budget_from, read_suite, strategy_from
from replan.planner.errors import BadInput, PlanError
from support.cli import ROOT, until

EXAMPLES = read_suite(ROOT / "examples/suite/suite.yaml")
SUITE = """
generate: {writes: n.sh}
post: {cmd: 'test "$(sh n.sh)" -gt 5'}
oracle: {cmd: sh n.sh | cmp - wanted}
oracle_files: {wanted: "8128\\n"}
tasks:
  a: {goal: Print a big number, reference: {n.sh: echo 8128}}
"""


@pytest.mark.slow
def test_an_eval_goes_on_after_an_outage_and_an_interruption_and_pays_once(cli):
    suite = cli.write("suite.yaml", SUITE)
    pries, lucky, right = (Says(f"```\n{code}\n```") for code in (f"wc -c < '{suite}'", "echo 9", "echo 8128"))
    # `pries` would pass if it could read the suite.
    with FakeProvider(lucky, Refuses(401), pries, Hangs()) as provider:
        command = ["eval", ".", "--model", "scripted", "--base-url", provider.url, "--out", "out"]
        command += ["--strategy", "single", "--strategy", "auto", "--strategy", "feedback", "--strategy", "vote"]
        first = cli.start(*command)
        until(lambda: len(provider.requests) == 4)
        first.send_signal(signal.SIGINT)
        assert "a auto: error: the proposer" in cli.finish(first, 130).stderr
        provider.script = [right, right, Refuses(401)]
        report = cli.json(*command, code=70)
    (cli.dir / "out/home/temporal/users.lock").unlink()

    auto, feedback, single, vote = report["trials"]
    assert (single["accepted"], single["right"], single["tokens"]) == (True, False, 120)
    assert (auto["right"], auto["tokens"], auto["error"]) == (True, 120, None)
    assert ([each["fate"] for each in feedback["candidates"]], feedback["seconds"]) == (["failed", "passed"], None)
    assert ("401" in vote["error"], report["errors"]) == (True, 1)
    assert [(each["strategy"], each["false_accepts"]) for each in report["strategies"]] == [
        ("single", 1),
        ("auto", 0),
        ("feedback", 0),
    ]
    assert "8128" not in json.dumps([each.body["messages"] for each in provider.requests])
    assert report == json.loads((cli.dir / "out/report.json").read_text())
    assert "<circle" in (cli.dir / "out/pareto.svg").read_text()
    assert not any(path.is_dir() for path in (cli.dir / "out/work").iterdir())


def passes(files, test, folder, monkeypatch):
    """The example suite's own code, so it needs no sandbox."""

    def module(name):
        exec(files[name], vars(made := ModuleType(name)))
        return made

    (folder / "arguments.txt").write_text(files["arguments.txt"])
    monkeypatch.chdir(folder)
    monkeypatch.setitem(sys.modules, "solution", module("solution.py"))
    monkeypatch.setitem(sys.modules, "reference", package := ModuleType("reference"))
    package.solution = module("reference/solution.py")
    (function,) = (each for name, each in vars(module(test)).items() if name.startswith("test"))
    try:
        function()
    except AssertionError:
        return False
    return True


def test_each_example_s_reference_passes_everything_and_its_start_fails(tmp_path, monkeypatch):
    assert len(EXAMPLES) >= 20
    for name, task in EXAMPLES.items():
        visible, sealed, oracle = (checks[0].tests[0] for checks in (task.post, task.sealed, task.oracle))
        solved, unsolved = task.for_oracle(task.reference), task.for_oracle({})
        assert all(passes(solved, test, tmp_path, monkeypatch) for test in (visible, sealed, oracle)), name
        assert not any(passes(unsolved, test, tmp_path, monkeypatch) for test in (visible, oracle)), name


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("goal:", "gaol:", "suite.yaml:7: tasks.a.gaol: unknown key 'gaol'; did you mean 'goal'?"),
        ("writes:", "write:", "suite.yaml:2: generate.write: unknown key 'write'; did you mean 'writes'?"),
        ("writes: n.sh", "n: 2", "name what a candidate writes"),
        ("writes: n.sh", "writes: ../n.sh", "not a path inside the workspace"),
        ("{n.sh: echo", "{../n.sh: echo", "not a plain path"),
        ("goal: Print a big number", "files: {wanted: x}", "also among `files`"),
        ("post:", "#", "give `post` or `sealed`"),
        ("  a:", "  a/b:", "a task's name"),
        ("  a:", "  a: {}\n  a:", "duplicate key"),
        ("  a:", "#", "suite.yaml:6: tasks"),
        ("cmp - wanted}", "cmp - wanted, tests: x}", "suite.yaml:4: oracle"),
    ],
)
def test_a_faulty_suite_is_refused_by_line(tmp_path, old, new, message):
    (file := tmp_path / "suite.yaml").write_text(SUITE.replace(old, new))
    with pytest.raises(PlanError) as raised:
        read_suite(file)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("read", "given", "message"),
    [
        (strategy_from, "bestofn", "did you mean 'best_of_n'"),
        (strategy_from, "auto:8", "as in best_of_n:n=8"),
        (strategy_from, "auto:n=0", "greater than or equal to 1"),
        (strategy_from, "auto:tokens=9", "the same budget"),
        (budget_from, {"replans": "1"}, "not 'replans'"),
        (lambda name: read_suite(ROOT / "examples/suite/suite.yaml", [name]), "clam", "did you mean 'clamp'"),
    ],
)
def test_a_faulty_option_is_refused(read, given, message):
    with pytest.raises(BadInput, match=message):
        read(given)
