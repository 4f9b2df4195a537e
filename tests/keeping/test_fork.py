import json
import os

import pytest

import replan
from replan.activities.ledger.store import Ledger
from support.cli import until


def note(name, then="true"):
    return f"echo {name} >> ran; {then}"


def run(cli, nodes, **keys):
    return replan.Plan.load(cli.write("plan.json", {"nodes": nodes, **keys})).run(id=cli.id)


def causes(fork):
    return {id: why.cause for id, why in fork.rerun.items()}


def stored(id):
    with Ledger() as ledger:
        return ledger.run(id), ledger.entries(id), ledger.all_receipts(id)


@pytest.mark.own_worker
def test_a_fork_reuses_what_stands_and_outlives_its_parent(cli, monkeypatch):
    monkeypatch.setenv("TOKEN", cli.env.setdefault("TOKEN", "hunter2-secret"))
    nodes = {
        "big": {"run": note("big", 'seq 3000; echo "$TOKEN"')},
        "file": {"run": note("file", "echo 1 > f; mkdir -p d"), "post": [{"file": "f"}, {"file": "d"}]},
        "each": {"for_each": [1, 2], "run": note("each", 'echo "$I"'), "env": {"I": "${{ item }}"}},
        "none": {"for_each": [], "run": "false"},
        "skip": {"for_each": [1], "when": "false", "run": "false"},
        "region": {"run": ["echo", "${{ inputs.region }}"]},
        "use": {
            "needs": ["big", "each"],
            "env": {"BIG": "${{ nodes.big.output }}", "EACH": "${{ nodes.each.output }}"},
            "run": 'echo "$REPLAN_IDEMPOTENCY_KEY" >> keys; test "${BIG: -14}" = "$TOKEN"; echo "$EACH"',
        },
    }
    assert run(cli, nodes, secrets=["TOKEN"], inputs={"region": "eu"}).status == "verified"
    before, ran = stored(cli.id), cli.lines("ran")

    forked = cli.json("fork", cli.id, "--from", "use", "--id", child := f"{cli.id}f", "--input", "region=us")
    assert forked["status"] == "verified" and cli.lines("ran") == ran and stored(cli.id) == before
    assert forked["fork"]["reused"] == ["big", "file", "each", "each[0]", "each[1]", "none", "skip"]
    assert (forked["nodes"]["region"]["output"], forked["nodes"]["use"]["output"]) == ("us", '["1", "2"]')
    assert forked["nodes"]["file"]["evidence"]["notes"] == [f"reused from run {cli.id}"]
    assert len(set(cli.lines("keys"))) == 2 and "hunter2" not in json.dumps(forked)

    replan.gc(cli.id)
    again = replan.fork(child, "each[1]")
    assert causes(again.fork) == {"each": "downstream", "each[1]": "from", "use": "downstream"}
    assert again.outputs["use"] == '["1", "2"]' and cli.lines("ran") == [*ran, "each"]

    (cli.dir / "d").rmdir()
    assert replan.preview_fork(child, "use").rerun["file"].text == "d is gone"
    (cli.dir / "d").mkdir()
    cli.write("f", "2")
    edited = cli.write("new.json", {"nodes": nodes | {"region": {"run": "true"}, "more": {"run": "true"}}})
    assert causes(replan.preview_fork(child, "use", plan=edited)) == {
        "big": "secret",
        "file": "file",
        "region": "definition",
        "use": "from",
        "more": "new",
    }


def test_a_fork_of_a_waiting_run_keeps_bridges_and_asks_before_repeating_an_effect(cli):
    nodes = {
        "gate": {"run": note("gate"), "approve": True},
        "mend": {"run": "false", "alternatives": [{"nodes": {"mend": {"run": note("mend")}}}]},
        "waved": {"run": "test -e fixed"},
        "pay": {"run": note("pay", "test -e fixed"), "effect": "irreversible"},
    }
    waiting = {each.node: each.id for each in run(cli, nodes).escalations}
    replan.resolve(cli.id, waiting["gate"], approve=True)
    replan.resolve(cli.id, waiting["waved"], accept=True)
    cli.write("fixed", "")

    forked = replan.fork(cli.id, "pay")
    assert (forked.fork.reused, causes(forked.fork)) == (["gate", "mend"], {"waved": "accepted", "pay": "from"})
    assert [(each.node, each.reason) for each in forked.escalations] == [("pay", "approval")]
    assert sorted(cli.lines("ran")) == ["gate", "mend", "pay"] and "has not ended" in forked.fork.notes[0]
    assert replan.resolve(forked.id, "e1", approve=True).status == "verified"
    assert [each.node for each in replan.fork(forked.id, "gate").escalations] == ["gate"]

    runs = len(replan.runs())
    for start, options, message in [
        ("pya", {}, "did you mean 'pay'"),
        ("pay", {"id": cli.id}, "exists"),
        ("pay", {"id": "no good"}, "cannot be a run's id"),
        ("pay", {"inputs": {"x": 1}}, "no input 'x'"),
    ]:
        with pytest.raises(replan.BadInput, match=message):
            replan.fork(cli.id, start, **options)
    assert len(replan.runs()) == runs


@pytest.mark.own_worker
def test_a_run_at_work_is_not_forked_and_a_cancelled_action_is_in_doubt(cli):
    driver = cli.launch({"nodes": {"slow": {"run": note("slow", "sleep 60")}}})
    until(lambda: cli.lines("ran"))
    try:
        with pytest.raises(replan.BadInput, match="is running"):
            replan.preview_fork(cli.id, "slow")
        driver.terminate()
        cli.finish(driver, 130)
        with pytest.raises(replan.BadInput, match="in the middle of 'slow'"):
            replan.preview_fork(cli.id, "slow")
    finally:
        replan.cancel(cli.id)
    assert replan.preview_fork(cli.id, "slow").approval == {"slow": "it may have had its effect in the old run"}


def test_a_plan_of_local_functions_is_forked_from_its_program(cli, monkeypatch):
    plan, calls = replan.Plan(), []
    plan.add("first", call=lambda: calls.append("first") or 20)
    plan.add("second", call=lambda first: calls.append("second") or first + 1)
    plan.run(id=cli.id, workspace=cli.dir)
    with pytest.raises(replan.BadInput, match="from its program"):
        replan.fork(cli.id, "second")

    with monkeypatch.context() as patch:
        patch.setattr(Ledger, "save_all", lambda *_: os.close(-1))
        with pytest.raises(OSError):
            replan.fork(cli.id, "second", plan=plan, id=f"{cli.id}f")
    assert f"{cli.id}f" not in [run.id for run in replan.runs()]

    assert replan.fork(cli.id, "second", plan=plan, id=f"{cli.id}f").outputs == {"first": 20, "second": 21}
    assert calls == ["first", "second", "second"]
