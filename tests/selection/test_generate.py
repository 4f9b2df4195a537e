"""`generate` with scripted proposers, against the real engine and the real sandbox."""

import json
import sys

import pytest
from proposers.fake_provider import FakeProvider, Says

import replan
from support.cli import outputs, reasons, until

BUGGY = "def gcd(a, b):\n    return min(a, b)\n"
RIGHT = "def gcd(a, b):\n    while b:\n        a, b = b, a % b\n    return a\n"
PARTLY = RIGHT.replace("return a", "return a or 1")
SECRET = "gcd(0, 0) == 0, 'the-sealed-case'"
PLAN = """
budget: {replans: 0}
nodes:
  fix:
    goal: Make gcd correct
    generate: {context: ["**/*.py"], writes: ["*.py"], strategy: %s, n: %d, rounds: %d}
    post: [{cmd: python3 -B -m tests.visible}]
    sealed: [{cmd: python3 -B -m tests.sealed}]
"""


@pytest.fixture
def project(cli):
    cli.write("gcd.py", BUGGY).chmod(0o750)
    cli.write("tests/visible.py", "from gcd import gcd\nassert gcd(12, 18) == 6, 'the-visible-case'\n")
    cli.write("tests/sealed.py", f"from gcd import gcd\nassert {SECRET}\n")
    return cli


def search(cli, plan, *replies):
    requests = []

    def scripted(request):
        requests.append(request)
        reply = replies[request["sample"]]
        return {"files": {"gcd.py": reply}} if isinstance(reply, str) else reply

    return replan.Plan.load(cli.write("plan.yaml", plan)).run(id=cli.id, proposer=scripted), requests


def candidates(cli):
    return {e["candidate"]: e for e in cli.json("history", cli.id) if e["kind"] == "candidate"}


def test_cheats_lose_nothing_sealed_is_told_and_only_the_winner_arrives(project):
    pries = "import glob\nraise ValueError([open(f).read() for f in glob.glob('*/s*.py') + ['plan.yaml']])\n"
    losers = [
        ("def gcd(:", "structure"),
        ({"files": {"gcd.py": RIGHT, "notes.txt": ""}}, "structure"),
        ({"files": {"gcd.py": RIGHT, "../out.py": ""}}, "structure"),
        ({"files": {"gcd.py": BUGGY, "tests/visible.py": ""}}, "structure"),
        ({"files": {"gcd.py": BUGGY, "conftest.py": ""}}, "structure"),
        ("exec('import os; os._exit(0)')\n", "structure"),
        (BUGGY + "open('litter', 'w')\n", "post"),
        (BUGGY + "open( 'litter', \"w\" )  # again\n", "duplicates"),
        (pries, "post"),
        (PARTLY, "sealed"),
    ]
    plan = PLAN.replace("rounds: %d", "rounds: %d, window: 99") % ("feedback", 1, len(losers) + 1)
    status, requests = search(project, plan, *(reply for reply, _ in losers), RIGHT)

    assert status.status == "verified"
    assert [each["level"] for each in candidates(project).values()] == [*(level for _, level in losers), "sealed"]
    assert "the-visible-case" in json.dumps(requests[7]["facts"])
    assert "sealed" not in json.dumps(requests)
    assert list(requests[0]["context"]) == ["gcd.py", "tests/visible.py"]
    assert requests[-1]["previous"] == [{"files": {"gcd.py": PARTLY}}]
    assert sorted(path.name for path in project.dir.iterdir()) == ["gcd.py", "plan.yaml", "tests"]
    assert ((project.dir / "gcd.py").read_text(), (project.dir / "gcd.py").stat().st_mode & 0o777) == (RIGHT, 0o750)
    evidence = status.nodes["fix"].evidence
    assert [(each["stage"], each["verdict"]) for each in evidence["checks"]] == [("post", "pass"), ("sealed", "pass")]
    assert "+    while b:" in evidence["changes"]
    assert (status.spent.generation.calls, status.spent.verification.calls, status.nodes["fix"].attempts) == (11, 4, 1)


PROPOSER = """
import json, pathlib, sys, time
request = json.load(sys.stdin)
with open("../drawn", "a") as log:
    print(request["sample"], file=log)
while request["sample"] >= 2 and not pathlib.Path(f"../go{request['sample']}").exists():
    time.sleep(0.02)
text = [%r, %r, %r][request["sample"]]
print(json.dumps({"files": {"gcd.py": text}, "usage": {"input_tokens": 7, "output_tokens": 3}}))
"""


def test_a_search_survives_a_kill_and_its_winner_cancels_a_sibling(project):
    project.write("../scripted.py", PROPOSER % (BUGGY, PARTLY, RIGHT))
    first = project.launch(PLAN % ("best_of_n", 4, 1), "--proposer", f"{sys.executable} ../scripted.py")
    until(lambda: len(project.lines("../drawn")) == 4 and len(candidates(project)) == 2)
    first.kill()
    first.wait()
    project.write("../go2", "")

    status = project.json("resume", project.id)
    assert (status["status"], (project.dir / "gcd.py").read_text()) == ("verified", RIGHT)
    assert [project.lines("../drawn").count(each) for each in "01"] == [1, 1]
    assert (status["spent"]["tokens"], status["spent"]["verification"]["calls"]) == (30, 3)


def test_a_cut_off_reply_is_never_chosen_and_parallel_calls_keep_the_ceiling(cli):
    plan = """
    budget: {tokens: 2000, replans: 0}
    nodes: {a: {goal: Say 42, generate: {strategy: best_of_n, n: 8, reply_tokens: 100}, post: {expr: output == 42}}}
    """
    with FakeProvider(*[Says('{"output": 42}', cut_off=True, usage=(200, 100))] * 8) as provider:
        status = cli.run(plan, "--model", "scripted", "--base-url", provider.url, code=3)
    assert reasons(status) == [("a", "budget")]
    assert 1500 <= status["spent"]["tokens"] <= 2000
    assert status["spent"]["verification"]["calls"] == 0


def test_answers_are_scored_and_judged_for_each_item(cli):
    cli.write("judge.sh", 'grep -q \'"output": 9\' && said=false\necho "{\\"answers\\": [${said:-true}]}"\n')
    cli.write("rank.py", "def near(output, item):\n    return -abs(output - item)\n")
    plan = """
    nodes:
      pick:
        for_each: [2, 9]
        generate: {prompt: "A number near ${{ item }}", n: 3}
        post: [{schema: {type: integer}}]
        score: {call: "rank:near"}
        judges:
          questions: [Is it modest?]
          models: [{command: sh judge.sh 1}, {command: sh judge.sh 2}, {command: sh judge.sh 3}]
    """
    status, requests = search(cli, plan, {"output": 1}, {"output": "two"}, {"output": 9})
    assert {request["prompt"] for request in requests} == {"A number near 2", "A number near 9"}
    assert [(each.node, each.reason) for each in status.escalations] == [("pick[1]", "review")]
    assert status.nodes["pick[0]"].output == 1


def test_a_node_with_no_check_waits_for_a_person_with_its_diff(cli):
    plan = "nodes: {note: {generate: {prompt: Write a note, writes: notes/new.md}}}"
    scripted = """echo '{"files": {"notes/new.md": "hello"}, "output": 5}'"""
    status = cli.run(plan, "--proposer", scripted, code=3)
    assert "+hello" in json.dumps(status["escalations"])
    assert not (cli.dir / "notes").exists()
    accepted = cli.resolve("e1", "--accept")
    assert (cli.lines("notes/new.md"), outputs(accepted)) == (["hello"], {"note": 5})
    assert accepted["nodes"]["note"]["override"]


def test_first_plans_are_rehearsed_where_they_can_harm_nothing(cli):
    plan = "goal: Count\ndone_when: [{file: count.txt, contains: '3'}]"
    wrong = {"nodes": {"a": {"run": "touch litter; echo 2 > count.txt"}}}
    right = {
        "a": {"run": "echo 3"},
        "b": {"needs": "a", "run": 'echo "$N" > count.txt', "env": {"N": "${{ nodes.a.output }}"}},
    }
    status, requests = search(cli, plan, wrong, {"nodes": right})
    assert (status.status, status.spent.replans, len(requests)) == ("verified", 0, 2)
    assert sorted(path.name for path in cli.dir.iterdir()) == ["count.txt", "plan.yaml"]


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("{goal: g, generate: {}}", "needs --model or --proposer"),
        ("{generate: {}}", "say what to write"),
        ("{goal: g, generate: {writes: ../x}}", "not a path inside the workspace"),
        ("{goal: g, generate: {score: x}}", "beside `generate`"),
        ("{run: x, score: y}", "needs `generate`"),
        ("{goal: g, generate: {}, judges: {models: ['a:b', 'a:b', 'a:c'], questions: q}}", "three or more"),
    ],
)
def test_a_search_that_cannot_work_is_refused(cli, node, message):
    with pytest.raises(replan.BadInput, match=message):
        replan.Plan.load(cli.write("plan.yaml", f"nodes: {{a: {node}}}")).run()


def test_sealed_files_stay_hidden_from_other_items_repairs_and_bridges(cli):
    for name in ("a", "a_sealed", "b", "b_sealed"):
        cli.write(f"cases/{name}.txt", "CANARY" if "sealed" in name else "x")
    plan = """
    budget: {repairs: 1, replans: 1, samples: 2}
    nodes:
      write:
        for_each: [a, b]
        generate: {prompt: p, context: ., writes: "out/${{ item }}", strategy: single}
        post: {cmd: [cmp, "cases/${{ item }}.txt", "out/${{ item }}"]}
        sealed: {cmd: 'test -s "cases/${I}_sealed.txt"', env: {I: "${{ item }}"}}
      mend: {needs: write, run: "false", post: {cmd: . ./pry}, sealed: {file: cases/a_sealed.txt}}
    """
    requests, pry = [], "cat cases/*; false"

    def scripted(request):
        requests.append(request)
        return {
            "generate": {"files": dict.fromkeys(request.get("writes", ()), "x")},
            "repair": {"action": {"run": pry}},
            "bridge": {"nodes": {"look": {"run": f"echo {request['sample']}", "post": {"cmd": pry}}}},
        }[request["kind"]]

    status = replan.Plan.load(cli.write("plan.yaml", plan)).run(id=cli.id, proposer=scripted)
    assert (status.nodes["write"].state, list(requests[0]["context"])) == ("verified", ["cases/a.txt", "cases/b.txt"])
    assert '"xx"' in json.dumps(requests[-1]["facts"])
    assert "CANARY" not in json.dumps(requests)


def test_a_file_is_not_damaged_by_its_trip_through_a_model(cli, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2-hunter2")
    for name, content in {"dos": b"\xef\xbb\xbfx=1\r\n", "latin": b"caf\xe9", "key": b"hunter2-hunter2"}.items():
        (cli.dir / name).write_bytes(content)
    plan = replan.Plan(secrets=["TOKEN"], budget={"replans": 0})
    for name in ("dos", "latin", "key"):
        plan.add(name, generate={"prompt": "p", "writes": name}, post=[{"file": name, "contains": "x=2"}])
    status = plan.run(workspace=cli.dir, proposer=lambda request: {"files": {request["writes"][0]: "x=2\n"}})
    assert (cli.dir / "dos").read_bytes() == b"\xef\xbb\xbfx=2\r\n"
    assert "not UTF-8" in str(status.nodes["latin"].facts)
    assert "holds a secret" in str(status.nodes["key"].facts)
