"""Reading searches back: export, history, dossier and fork. The proposers are scripted."""

import json

import pytest

import replan
from replan.activities.ledger import tables
from replan.activities.ledger.store import Ledger
from replan.planner.run.messages import Entry
from replan.views import briefing
from replan.views.searches import searches

PLAN = """
secrets: [TOKEN]
nodes:
  word:
    goal: Write the word
    generate: {context: notes.txt, writes: word.txt, strategy: feedback, rounds: 5}
    post: [{cmd: grep -q o word.txt}]
    sealed: [{cmd: "grep -q good word.txt || { echo the-sealed-case >&2; exit 1; }"}]
  use: {needs: word, run: echo 1, post: [{expr: output == '42'}]}
"""


def scripted(request):
    if request["kind"] == "repair":
        return {"action": {"run": f"echo {40 + len(request['quarantine'])}"}}
    text = ["bad", "bad", "soso", "good hunter22"][request["sample"]]
    return {"files": {"word.txt": text}, "output": 7, "usage": {"input_tokens": 3, "output_tokens": 2}}


def test_a_run_is_exported_read_and_forked(cli, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter22")
    cli.write("notes.txt", "the key is hunter22")
    assert replan.Plan.load(cli.write("plan.yaml", PLAN)).run(id=cli.id, proposer=scripted).status == "verified"

    text = cli("export", cli.id).stdout
    word, *repairs = records = list(map(json.loads, text.splitlines()))
    assert records == list(replan.export(cli.id))
    assert "hunter22" not in text and "[secret" not in text and "secret TOKEN" in text
    assert [(each["kind"], each["held"]) for each in records] == [
        ("generate", True),
        ("repair", False),
        ("repair", True),
    ]
    assert [each["verdicts"] for each in word["candidates"]] == [
        {"structure": "pass", "duplicates": "pass", "post": "fail"},
        {"structure": "pass", "duplicates": "duplicate"},
        {"structure": "pass", "duplicates": "pass", "post": "pass", "sealed": "fail"},
        {"structure": "pass", "duplicates": "pass", "post": "pass", "sealed": "pass"},
    ]
    last = word["candidates"][3]
    assert (word["winner"], word["cost"]["generation"]["tokens"], last["parents"]) == (3, 20, [2])
    assert {"context", "previous"} <= (word["request"] | last["request"]).keys() and "context" not in last["request"]
    assert "the-sealed-case" in json.dumps(word["candidates"][2]["checks"])
    assert "the-sealed-case" not in json.dumps([word["request"], *(each["request"] for each in word["candidates"])])

    out = cli.dir / "out.jsonl"
    assert replan.export(cli.id, out, node="use") == len(repairs)
    with pytest.raises(replan.BadInput, match="no node 'wrod'"):
        replan.export(cli.id, out, node="wrod")
    assert list(map(json.loads, cli.lines("out.jsonl"))) == repairs
    assert cli("history", cli.id, "word").stdout.count("stderr: the-sealed-case") == 1
    assert len(replan.history(cli.id, "@candidate")) == 3

    fork = replan.fork(cli.id, "use", proposer=scripted)
    assert (fork.status, fork.fork.reused, fork.outputs["word"]) == ("verified", ["word"], 7)
    reworded = cli.write("other.yaml", PLAN.replace("Write the word", "Write another"))
    assert replan.preview_fork(cli.id, "use", plan=reworded).rerun["word"].cause == "definition"
    cli.write("word.txt", "spoilt")
    for run in (cli.id, fork.id):
        assert replan.preview_fork(run, "use").rerun["word"].text == "word.txt has changed"
    with pytest.raises(replan.BadInput, match="'word' would be generated again"):
        replan.fork(cli.id, "use")


def test_a_ceiling_pauses_a_search_and_only_the_dossier_tells_what_is_sealed(cli):
    plan = PLAN.replace("secrets: [TOKEN]", "budget: {tokens: 16}").replace("echo 1", "echo 42")
    cli.write("notes.txt", "")
    replan.Plan.load(cli.write("plan.yaml", plan)).run(id=cli.id, proposer=scripted)
    found = replan.dossier(cli.id)
    assert (found.search.outcome, found.search.why, list(found.search.candidates)) == ("paused", "tokens", [0, 1, 2])
    assert "stderr: the-sealed-case" in briefing.as_plain_text(found)
    with Ledger() as ledger:
        notice = briefing.notice(ledger, cli.id, "e1")[2]
    assert "post 1 of 2, sealed 0 of 1" in notice and "go on with this search" in notice
    assert "the-sealed-case" not in notice
    replan.cancel(cli.id)
    assert [each["outcome"] for each in replan.export(cli.id)] == ["abandoned"]


def test_a_history_that_does_not_number_its_searches_is_read(cli):
    def sample(number, request, **said):
        return "sample", {"attempt": number, "request": request, "tokens": 5, "usd": 0.0, **said}

    refused = "refused", {"facts": [{"where": "refused reply", "expected": None, "actual": "not JSON"}]}
    story = [
        *(sample(1, "repair", flaw="not JSON"), ("try", {}), refused),
        *(sample(2, "repair", reply={}), ("repair", {"origin": "proposer"}), ("attempt", {"result": "failed"})),
        *(sample(3, "repair", reply={"give_up": "no idea"}), ("try", {})),
        *(sample(4, "bridge", reply={}), ("try", {}), ("bridge", {"origin": "proposer"}), ("verified", {})),
    ]
    with Ledger() as ledger:
        ledger.add_run(run := tables.Run(id=cli.id, key="k", signing_key="", goal="", plan="", context="", created=0))
        try:
            ledger.append(cli.id, [Entry(seq, 0, "a", *entry) for seq, entry in enumerate(story, 1)])
            found = searches(ledger, cli.id, "a")
        finally:
            ledger.remove_run(run)
    assert [(s.kind, s.outcome, s.winner, s.held, [c.fate for c in s.candidates.values()]) for s in found] == [
        ("repair", "chosen", 1, False, ["failed", "passed"]),
        ("repair", "failed", None, None, ["failed"]),
        ("bridge", "chosen", 0, True, ["passed"]),
    ]
