"""Quests through the installed command and the Python API, on the real engine."""

import csv
import json
import os
import random
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

import replan
from replan.activities.ledger.store import Ledger
from replan.console.cases import case
from replan.quests.words import turn_text
from replan.views.briefing import as_plain_text, notice
from replan.views.export import records
from replan.views.reasons import escalation_text
from replan.views.watched import WatchedRun
from support.cli import ROOT, outputs, until

GATE = """
prompt: "Double ${{ item.n }} for ${{ item.name }}"
example: {twice: 0}
post: [{expr: output.twice == int(item.n) * 2}, {cmd: python3 gate.py}]
review: [{expr: item.name != 'odd'}]
"""
ITEMS = "\ufeffA list of things\r\n\r\nName;N;Code\r\n=cmd();1;007\r\nodd;2;008\r\n;;\r\n"
ITEMS += "lazy;3;009\r\nhard;4;010\r\nlate;5;011\r\n"


def engines(cli):
    """The processes that drive this test's run in the background."""
    found = psutil.process_iter(["cmdline", "environ"])
    ours = (each for each in found if (each.info["environ"] or {}).get("REPLAN_HOME") == str(cli.home))
    return [each for each in ours if {"resume", cli.id} <= set(each.info["cmdline"])]


@pytest.fixture(autouse=True)
def _no_engine_is_left(request):
    cli = request.getfixturevalue("fresh" if "fresh" in request.fixturenames else "cli")
    yield
    for engine in engines(cli):
        engine.terminate()


def test_an_agent_works_through_a_messy_list(cli):
    cli.write("gate.yaml", GATE)
    cli.write("gate.py", "import rules")
    cli.write("rules.py", "")
    (cli.dir / "items.csv").write_bytes(ITEMS.encode())
    quest = partial(cli.json, "quest")
    assert quest("scan", "items.csv", "--gate", "gate.yaml", "--id", cli.id)["remaining"] == 5
    cli.write("gate.yaml", "prompt: Anything goes\npost: {expr: true}")

    prompt = cli("quest", "next", cli.id).stdout
    assert "Double 1 for =cmd()" in prompt
    assert "Code: 007" in prompt
    command = next(shlex.split(line) for line in prompt.splitlines() if "--data" in line)
    assert "output.twice: 0" in cli(*command[1:], code=1).stdout
    assert "not JSON" in cli(*command[1:-1], "{twice: 2}", code=2).stderr
    assert quest("submit", cli.id, "0", "--data", '{"twice": 2}') == {
        "verdict": "PASS", "state": "PASS", "tries": 1, "facts": [], "remaining": 4, "finished": False,
    }  # fmt: skip
    assert (
        quest("submit", cli.id, "1", "--data", "-", code=3, stdin=cli.write("../in", {"twice": 4}).open())["tries"] == 0
    )

    with replan.Quest(cli.id) as agent:
        assert [agent.next(name).item for name in ("ann", "bob", "ann")] == ["2", "3", "2"]
        for refused, data in [("0", {"twice": 2}), ("1", {"twice": 4}), ("9", {}), ("2", [6]), ("2", {"twice": 1e999})]:
            with pytest.raises(replan.BadInput):
                agent.submit(refused, data)
        assert [agent.submit("2", {"twice": 0}).state for _ in range(3)] == ["TODO", "TODO", "DONE"]
        assert agent.submit("3", give_up="no idea").verdict == "REVIEW"
        cli.write("rules.py", "# loosened")
        assert [(fact.where, fact.actual) for fact in agent.submit("4", {"twice": 10}).facts] == [
            ("rules.py", "changed")
        ]
        assert (agent.next().item, agent.next().remaining) == (None, 0)
    assert quest("status", cli.id) == {
        "TODO": 0,
        "PASS": 1,
        "REVIEW": 3,
        "DONE": 1,
        "RECOVERING": 0,
        "remaining": 0,
        "cancelled": False,
    }

    cli.write("rules.py", "")
    replan.resolve(cli.id, "e1", accept=True, note="fine")
    replan.resolve(cli.id, "e2", reject=True)
    assert replan.resolve(cli.id, "e3", retry=True).status == "aborted"
    assert "never overwritten" in cli("quest", "export", cli.id, "--out", "./items.csv", code=2).stderr
    quest("export", cli.id, "--out", "out.csv")
    rows = list(csv.reader((cli.dir / "out.csv").read_text("utf-8-sig").splitlines(), delimiter=";"))
    assert [row[:6] for row in rows if len(row) > 5] == [
        ["Name", "N", "Code", "state", "tries", "twice"],
        ["'=cmd()", "1", "007", "PASS", "1", "2"],
        ["odd", "2", "008", "PASS", "0", "4"],
        ["lazy", "3", "009", "DONE", "3", ""],
        ["hard", "4", "010", "DONE", "0", ""],
        ["late", "5", "011", "PASS", "0", "10"],
    ]


def test_two_racing_submissions_count_once_and_a_lease_runs_out(cli):
    cli.write("gate.yaml", "prompt: p\nlease: 300ms\npost: {cmd: 'echo >> checked; sleep 0.3; false'}")
    with (
        replan.Quest.scan(cli.write("items.txt", "one\n"), cli.dir / "gate.yaml", cli.id) as quest,
        ThreadPoolExecutor() as pool,
    ):
        assert (quest.next("ann").item, quest.next("bob").item, quest.next("bob").remaining) == ("0", None, 1)
        racing = [pool.submit(quest.submit, "0", n) for n in range(2)]
        assert sorted(type(each.exception()).__name__ for each in racing) == ["BadInput", "NoneType"]
        assert (quest.next("bob").item, quest.next("bob").tries, len(cli.lines("checked"))) == ("0", 1, 1)


@pytest.mark.slow
def test_an_ask_in_a_plan_and_what_its_urls_may_reach(cli, site):
    site.replies["/page"] = [(200, "text/plain", "hello")]
    plan = f"""
    secrets: [TOKEN]
    nodes:
      base: {{run: echo "ask with $TOKEN"}}
      link:
        needs: base
        ask: {{prompt: "${{{{ nodes.base.output }}}}", allow_hosts: ["{site.url.removeprefix("http://")}"]}}
        post: {{http: "${{{{ output.url }}}}", contains: "${{{{ output.word }}}}"}}
      fetch: {{needs: link, http: "${{{{ nodes.link.output.then }}}}"}}
    """
    cli.env["TOKEN"] = os.environ["TOKEN"] = "hunter2-hunter2"
    try:
        assert cli.run(plan, code=3)["escalations"] == []
        assert "replan quest next" in cli("status", cli.id).stdout
        with replan.Quest(cli.id) as quest:
            turn, other = quest.next(), site.url.replace("127.0.0.1", "localhost")
            assert (turn.item, turn.prompt) == ("link", 'ask with "secret TOKEN"')
            assert quest.submit("link", {"url": f"{other}/page", "word": "hello"}).verdict == "FAIL"
            assert quest.submit("link", {"url": f"{site.url}/page", "word": ""}).verdict == "FAIL"
            assert quest.submit("link", {"url": f"{site.url}/page", "word": "hello", "then": other}).verdict == "PASS"
        status = cli.json("resume", cli.id, code=3)
    finally:
        del os.environ["TOKEN"]
    assert outputs(status)["link"]["word"] == "hello"
    assert "public web page" in json.dumps(status["nodes"]["fetch"]["facts"])
    assert {headers["host"] for _, _, headers, _ in site.requests} == {site.url.removeprefix("http://")}


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        ("prompt: p", "gate.yaml.*needs a check"),
        ("```yaml\nprompt: p\n```", "Markdown fence"),
        ("prompt:\xa0p\npost: {expr: true}", "no-break space"),
        ("prompt: p\npost: {expr: true}\ntrys: 2", "gate.yaml:3.*did you mean 'tries'"),
        ("post: {expr: true}\nprompt: '${{ output }}'", "gate.yaml:2: prompt"),
        ("prompt: '${{ item.nmae }}'\npost: {expr: true}", "no column 'nmae'.*'name'"),
        ("prompt: '${{ int(item.name) }}'\npost: {expr: true}", "the prompt of item 0"),
    ],
)
def test_a_scan_that_cannot_work_is_refused(cli, gate, message):
    with pytest.raises(replan.BadInput, match=message):
        replan.Quest.scan(cli.write("items.csv", "name,n\nx,1\n"), cli.write("gate.yaml", gate), cli.id)
    assert cli.id not in [run.id for run in replan.runs()]


def test_the_contacts_example(cli):
    shutil.copytree(ROOT / "examples/contacts", cli.dir, dirs_exist_ok=True)
    handler = partial(SimpleHTTPRequestHandler, directory=cli.dir / "fixtures/site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        gate = cli.write("gate.yaml", (cli.dir / "gate.yaml").read_text().replace("8765", str(server.server_port)))
        source = f"http://127.0.0.1:{server.server_port}/alder-looms.html"
        with replan.Quest.scan(cli.dir / "companies.csv", gate, cli.id) as quest:
            item = quest.next().item
            assert quest.submit(item, {"email": "made-up@alder-looms.example", "source": source}).verdict == "FAIL"
            assert quest.submit(item, {"email": "wholesale@alder-looms.example", "source": source}).verdict == "PASS"
            server.shutdown()
            server.server_close()
            down = quest.submit(
                "1", {"email": "hello@" + quest.next().fields["website"].split("/")[-1], "source": source}
            )
    assert (down.verdict, down.tries) == ("REVIEW", 0)


def test_the_coverage_example(cli, monkeypatch):
    monkeypatch.setenv("PATH", cli.env["PATH"])
    shutil.copytree(ROOT / "examples/coverage", cli.dir, dirs_exist_ok=True)
    partly = "import pytest\nfrom shipping import parse_weight as p\ndef test_it():\n    assert p('250 g') == 250\n"
    wholly = (
        partly + "    assert p('2 kg') == 2000\n    pytest.raises(ValueError, p, '2 lb')\n    open('litter', 'w')\n"
    )
    with replan.Quest.scan(cli.dir / "functions.txt", cli.dir / "gate.yaml", cli.id) as quest:
        item = quest.next().item
        assert "shipping.py:10" in str(quest.submit(item, {"test": partly}).facts)
        assert quest.submit(item, {"test": wholly}).verdict == "PASS"
    assert not (cli.dir / "litter").exists()


AGENT = """
import sys, time, replan
name, quest = sys.argv[2], replan.Quest(sys.argv[1])
while (turn := quest.next(name)).remaining:
    print("remaining", turn.remaining, flush=True)
    try:
        if turn.item is None:
            time.sleep(0.1)
            continue
        slip = turn.tries == 0 and turn.item.endswith("7")
        if quest.submit(turn.item, 2 * int(turn.fields["item"]) + slip).verdict == "PASS":
            print("passed", turn.item, flush=True)
    except replan.BadInput:
        pass
"""


@pytest.mark.slow
def test_eight_agents_settle_every_item_once_while_they_and_the_engine_are_killed(fresh):
    cli, dice = fresh, random.Random(7)
    gate = cli.write("gate.yaml", "prompt: p\nlease: 3s\npost: {expr: output == int(item) * 2}")
    quest = replan.Quest.scan(cli.write("items.txt", "".join(f"{n}\n" for n in range(527))), gate, cli.id)
    cli.write("agent.py", AGENT)

    def start(number):
        log = (cli.dir / f"agent{number}.log").open("a")
        return cli.start(
            "agent.py", cli.id, f"agent{number}", program=[sys.executable], stdout=log, stderr=subprocess.STDOUT
        )

    agents = [start(number) for number in range(8)]
    for turn, passed in enumerate(range(40, 480, 60)):
        until(lambda: passed <= quest.status().PASS, 100)  # noqa: B023
        agents[victim := dice.randrange(8)].kill()
        agents[victim] = start(victim + 8 * (turn % 2))  # Under its old name, or under a new one.
        if turn % 3 == 0:
            for engine in engines(cli):
                engine.send_signal(signal.SIGKILL)
        if turn == 3:
            cli.kill_server()
    logs = lambda: [path.read_text() for path in cli.dir.glob("agent*.log")]  # noqa: E731
    assert [agent.wait(150) for agent in agents] == [0] * 8, [log[-1500:] for log in logs() if "Error" in log]

    told = [entry for entry in replan.history(cli.id) if entry.kind == "item" and entry.data["state"] != "TODO"]
    assert Counter((entry.node, entry.data["state"]) for entry in told) == {
        (f"item[{n}]", "PASS"): 1 for n in range(527)
    }
    lines = [[line.split() for line in log.splitlines()] for log in logs()]
    assert set(Counter(line[1] for log in lines for line in log if line[0] == "passed").values()) == {1}
    for seen in ([int(line[1]) for line in log if line[0] == "remaining"] for log in lines):
        assert seen == sorted(seen, reverse=True)
    assert replan.resume(cli.id).outputs["item"] == [2 * n for n in range(527)]
    quest.close()


def test_a_failure_does_not_give_away_a_column_that_the_agent_is_not_shown(cli):
    gate = cli.write("gate.yaml", "prompt: p\npost: {expr: output == item.answer + item.q}")
    with replan.Quest.scan(cli.write("items.csv", "q,answer\nwhy,CANARY\n"), gate, cli.id, cols=["q"]) as quest:
        told = str([quest.submit("0", "guess"), quest.next()])
    assert ("why" in told, "guess" in told, "CANARY" in told) == (True, True, False)


def test_an_ask_behind_an_approval_is_not_finished(cli):
    cli.run("nodes: {a: {ask: x, approve: true, post: {expr: 'true'}}}", code=3)
    with replan.Quest(cli.id) as quest:
        turn = quest.next()
    assert (turn.item, turn.remaining, turn.finished, turn.waits_for) == (None, 0, False, "person")
    assert turn_text(cli.id, "agent", turn).startswith("Not finished")


def test_a_refused_repair_names_the_line_that_would_allow_it(cli):
    cli.write("mend.sh", """cat > /dev/null; echo '{"action": {"run": "cp /bin/true app"}}'""")
    plan = "nodes: {build: {run: 'false', post: {cmd: ./app}}}"
    assert "`writes: [/app]`" in str(cli.run(plan, "--proposer", "sh mend.sh", code=3)["escalations"])


def test_reviews_show_the_item_and_a_fork_keeps_the_passes_as_they_were_given(cli, monkeypatch):
    monkeypatch.setenv("DBPASS", "postgres")
    monkeypatch.setenv("REPLAN_WORKERS", "never")
    cli.write("judge.sh", """grep -q FINDME && a=false || a=true; echo '{"answers": ['$a']}'""")
    gate = {
        "prompt": "Find ${{ item.name }}",
        "secrets": ["DBPASS"],
        "post": {"expr": "output.email.contains('@') && !output.email.contains('secret')"},
        "review": {"expr": "output.email != 'odd@x'"},
        "judges": {"questions": "Good?", "models": [{"command": f"sh judge.sh {n}"} for n in range(3)]},
    }
    items = cli.write("items.csv", "name,town\nAnn,Ely\nBob,Rye\nCy,Ayr\nDi,Looe\n")
    given = {"email": "info@postgresql.org", "state": 1, "output.state": 2}
    with replan.Quest.scan(items, cli.write("gate.json", gate), cli.id) as quest:
        assert "output.email is null" in str(quest.submit("0", {"email": None}).facts)
        assert quest.submit("0", given).verdict == "PASS"
        stored = replan.status(cli.id).outputs["item[0]"]
        assert "postgres" not in str(stored)
        with pytest.raises(replan.BadInput, match="marker"):
            quest.submit("1", stored)
        quest.submit("1", {"email": "FINDME@x", "more": "x" * 9000})
        quest.submit("2", {"email": "odd@x"})
        assert quest.submit("3", give_up="no idea").finished

        mine = [each for each in replan.inbox() if each.run == cli.id]
        assert [each.asked.cause for each in mine] == ["judges", "review check", "gave up"]
        assert (len(mine[0].asked.answer) < 4100, mine[2].asked.answer) == (True, None)
        with Ledger() as ledger:
            view = WatchedRun(ledger, ledger.run(cli.id))
            view.catch_up()
            card = case(view, view.escalations["e1"]).model_dump_json()
            texts = [*notice(ledger, cli.id, "e1")[1:], as_plain_text(replan.dossier(cli.id, "e1"))]
            assert list(records(ledger, cli.id)) == []
        for text in (*texts, card, escalation_text(mine[0], None)):
            assert all(each in text for each in ("Find Bob", "Rye", "FINDME", "DONE for good"))
            assert "${{" not in text

        replan.resolve(cli.id, "e2", abort=True)
        assert quest.status().cancelled
        with pytest.raises(replan.BadInput, match=r"cancelled.*--from 'item\[1\]'"):
            quest.next()
    with pytest.raises(replan.BadInput, match="starts from one item"):
        replan.fork(cli.id, "item")
    fork = replan.fork(cli.id, "item[1]")
    with replan.Quest(fork.id) as quest:
        with monkeypatch.context() as bare:
            bare.delenv("DBPASS")
            with pytest.raises(replan.BadInput, match="DBPASS, which is not set"):
                quest.submit("1", {})
        assert (fork.escalations, quest.status().PASS, quest.status().TODO, quest.next().item) == ([], 1, 3, "1")
        assert quest.export(cli.dir / "out.jsonl") == 4
    row = json.loads(cli.lines("out.jsonl")[0])
    assert [row[key] for key in ("state", "email", "output.state", "output.output.state")] == ["PASS", *given.values()]


def test_a_reviewer_corrects_an_answer_in_place(cli):
    gate = cli.write("gate.yaml", "prompt: p\npost: {expr: output == 2}")
    with replan.Quest.scan(cli.write("items.txt", "one\n"), gate, cli.id) as quest:
        with pytest.raises(replan.BadInput, match="only one in REVIEW"):
            quest.correct("0", 2)
        quest.submit("0", give_up="no idea")
        assert "output: 3" in cli("quest", "correct", cli.id, "0", "--data", "3", code=3).stdout
        assert quest.correct("0", 2).verdict == "PASS"
        quest.export(cli.dir / "out.jsonl")
    row = json.loads(cli.lines("out.jsonl")[0])
    assert (row["state"], row["output"], row["facts"].startswith("corrected by ")) == ("PASS", 2, True)
