import getpass
import json

import pytest

from support.cli import outputs, reasons, states, until

PLAN = """
    nodes:
      first: {run: echo first >> log}
      broken: {needs: first, run: cat data, post: [{expr: "output == 'good'"}]}
      after: {needs: broken, run: [echo, "${{ nodes.broken.output }}"]}
      apart: {run: sleep 0.3}
"""


def test_an_escalation_blocks_only_what_depends_on_it_and_waits_in_the_inbox(fresh):
    status = fresh.run(PLAN, code=3)
    assert states(status) == {"first": "verified", "broken": "failed", "after": "invalidated", "apart": "verified"}
    assert [(each["run"], each["id"], each["node"]) for each in fresh.json("inbox")] == [(fresh.id, "e1", "broken")]
    assert f"replan resolve {fresh.id} e1 --retry | --run CMD" in fresh("inbox").stdout
    fresh.kill_server()
    assert fresh.json("resume", fresh.id, code=3)["status"] == "waiting"
    fresh.kill_server()
    fresh.write("data", "good")
    assert outputs(fresh.resolve("e1", "--retry"))["after"] == "good"
    assert (fresh.lines("log"), fresh.json("inbox")) == (["first"], [])


@pytest.mark.slow
def test_a_persons_command_is_judged_by_the_nodes_checks(cli):
    cli.run(PLAN, code=3)
    assert reasons(cli.resolve("e1", "--run", "echo bad", code=3)) == [("broken", "exhausted")]
    assert "already answered --run" in cli("resolve", cli.id, "e1", "--accept", code=2).stderr
    assert "shell string" in cli("resolve", cli.id, "e2", "--run", "echo ${{ 1 }}", code=2).stderr
    assert "exactly one" in cli("resolve", cli.id, "e2", "--retry", "--abort", code=2).stderr
    node = cli.resolve("e2", "--run", "echo good")["nodes"]["broken"]
    assert (node["origin"], node["attempts"]) == ("person", 3)


def test_accept_is_an_override_and_never_a_passed_check(cli):
    cli.write("data", "close enough")
    cli.run(PLAN, code=3)
    status = cli.resolve("e1", "--accept", "--note", "seen it")
    assert status["nodes"]["broken"]["override"] == {"who": getpass.getuser(), "note": "seen it"}
    assert [check["verdict"] for check in status["nodes"]["broken"]["evidence"]["checks"]] == ["fail"]
    assert outputs(status)["after"] == "close enough"
    assert "3 verified, 1 accepted" in cli("status", cli.id).stdout


def test_abort(cli):
    cli.run(PLAN, code=3)
    status = cli.resolve("e1", "--abort", code=1)
    assert (status["status"], status["escalations"]) == ("aborted", [])


@pytest.mark.slow
def test_a_persons_bridge(cli):
    cli.run(PLAN, code=3)
    cli.write("bad.yaml", "nodes: {first: {run: again}}")
    assert "'first' is verified" in cli("resolve", cli.id, "e1", "--bridge", "bad.yaml", code=2).stderr
    cli.write("good.yaml", "{nodes: {make: {run: echo good > data}, broken: {needs: [make]}}, drop: [after]}")
    status = cli.resolve("e1", "--bridge", "good.yaml")
    assert (status["nodes"]["make"]["origin"], "after" in status["nodes"]) == ("person", False)


def test_approval_comes_before_the_action(cli):
    assert reasons(cli.run("nodes: {a: {run: touch ran, approve: true}}", code=3)) == [("a", "approval")]
    assert reasons(cli.resolve("e1", "--reject", code=3)) == [("a", "exhausted")]
    assert reasons(cli.resolve("e2", "--retry", code=3)) == [("a", "approval")]
    assert not (cli.dir / "ran").exists()
    assert cli.resolve("e3", "--approve")["status"] == "verified"


def test_of_two_racing_answers_one_wins_and_a_waiting_run_goes_on(cli):
    waiting = cli.launch(PLAN, "--wait")
    until(lambda: any(each["run"] == cli.id for each in cli.json("inbox")))
    racers = [cli.start("resolve", cli.id, "e1", "--run", f"echo {n} >> answers; echo good") for n in (1, 2)]
    assert sorted(racer.wait(60) for racer in racers) == [0, 2]
    assert json.loads(cli.finish(waiting).stdout)["status"] == "verified"
    assert len(cli.lines("answers")) == 1


@pytest.mark.slow
def test_an_answer_can_leave_the_run_in_the_background(cli):
    cli.run(PLAN, code=3)
    cli("resolve", cli.id, "e1", "--run", "until [ -e go ]; do sleep 0.02; done; echo good", "--detach")
    assert cli.status()["status"] == "running"
    cli.write("go", "")
    until(lambda: cli.status()["status"] == "verified")


UNDOABLE = """
    nodes:
      db: {run: echo db-7, undo: {run: 'echo "drop $NAME" >> log', env: {NAME: "${{ output }}"}}}
      users: {needs: db, for_each: [a, b], run: "true", env: {U: "${{ item }}"}, undo: {run: 'echo "remove $U" >> log'}}
      skipped: {needs: users, when: "false", run: "true", undo: {run: echo never >> log}}
      stuck: {needs: skipped, run: "false", undo: {run: echo never >> log}}
"""


def test_undo_reverses_verified_nodes_descendants_first(cli):
    cli.run(UNDOABLE, code=3)
    assert "goes with --abort" in cli("resolve", cli.id, "e1", "--retry", "--undo", code=2).stderr
    status = cli.resolve("e1", "--abort", "--undo", code=1)
    assert cli.lines("log") == ["remove b", "remove a", "drop db-7"]
    assert (status["nodes"]["db"]["undone"], outputs(status)["db"]) == (True, "db-7")


@pytest.mark.slow
def test_an_undo_survives_a_crash_and_one_that_fails_keeps_what_it_stands_on(cli):
    plan = """
        nodes:
          base: {run: "true", undo: {run: echo base >> log}}
          top: {needs: base, run: "true", undo: {run: "echo top >> log; until [ -e go ]; do sleep 0.02; done; false"}}
          stuck: {needs: top, run: "false"}
    """
    cli.run(plan, code=3)
    cancel = cli.start("cancel", cli.id, "--undo")
    until(lambda: cli.lines("log"))
    cancel.kill()
    cli.write("go", "")
    assert "Not undone: base, top" in cli("resume", cli.id, code=1).stderr
    assert cli.lines("log") == ["top"]


@pytest.mark.slow
def test_a_notice_is_retried_repeated_and_never_fails_the_run(cli, site):
    site.replies = {"/hook": [(500, "", ""), (200, "", "")]}
    plan = """
        secrets: [HOOK]
        notify: ["${{ secrets.HOOK }}"]
        remind: 500ms
        nodes: {a: {run: "echo no space >&2; false"}}
    """
    env = {"HOOK": site.url.replace("http", "json") + "/hook"}
    waiting = cli.launch(plan, "--wait", env=env)
    until(lambda: len(site.requests) >= 3)
    notice = json.loads(site.requests[1][3])
    assert "e1 needs a person" in notice["title"]
    assert "no space" in notice["message"] and f"replan resolve {cli.id} e1" in notice["message"]
    site.replies = {}
    cli.resolve("e1", "--accept")
    cli.finish(waiting)
    assert "apprise" in cli("run", "plan.yaml", env={"HOOK": "nonsense://x"}, code=2).stderr
