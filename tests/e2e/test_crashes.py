"""Real `kill -9`. Every action writes its effect to a file outside the engine."""

import json
import os
import random
import signal
import sys
import time

import psutil
import pytest

from support.cli import ROOT, alive, outputs, reasons, states, until

pytestmark = pytest.mark.own_worker

EFFECTS = """
import os, time

def note(name):
    with open("log", "a") as log:
        log.write(name + "\\n")
    return name

def note_and_wait(name):
    open("pid", "w").write(str(os.getpid()))
    note(name)
    while not os.path.exists("go"):
        time.sleep(0.02)
"""
WAIT = "echo $$ > pid; echo pay >> log; until [ -e go ]; do sleep 0.02; done"
POINTS = [(when, what) for what in ("started", "acted", "finished", "events") for when in ("before", "after")]


def around_pay(action):
    return {
        "nodes": {
            "first": {"run": "echo first >> log"},
            "pay": {"needs": "first", "post": [{"file": "log", "contains": "pay"}], "retries": 2} | action,
            "last": {"needs": "pay", "run": "echo last >> log"},
        }
    }


@pytest.mark.parametrize(("when", "what"), POINTS)
@pytest.mark.parametrize("victim", ["worker", "server", "both"])
@pytest.mark.slow
def test_a_kill_around_each_commit_repeats_nothing_and_loses_nothing(fresh, victim, when, what):
    fresh.write("plan.yaml", around_pay({"run": "echo pay >> log; echo receipt"}))
    faulty = (sys.executable, "-P", ROOT / "tests/support/faulty.py", when, what, victim)
    fresh("run", "plan.yaml", "--id", fresh.id, program=faulty, code=0 if victim == "server" else -signal.SIGKILL)
    assert (fresh.dir / "struck").exists()
    status = fresh.json("resume", fresh.id)
    assert fresh.lines("log") == ["first", "pay", "last"]
    assert (set(states(status).values()), outputs(status)["pay"]) == ({"verified"}, "receipt")


@pytest.mark.parametrize(
    ("when", "what", "code"), [("after", "started", 3), ("before", "acted", 3), ("after", "acted", 0)]
)
@pytest.mark.slow
def test_a_functions_result_is_safe_once_it_is_committed(fresh, when, what, code):
    fresh.write("effects.py", EFFECTS)
    fresh.write("plan.yaml", around_pay({"call": "effects:note", "with": {"name": "pay"}}))
    faulty = (sys.executable, "-P", ROOT / "tests/support/faulty.py", when, what, "worker")
    fresh("run", "plan.yaml", "--id", fresh.id, program=faulty, code=-signal.SIGKILL)
    assert reasons(fresh.json("resume", fresh.id, code=code)) == [("pay", "in_doubt")] * bool(code)
    assert fresh.lines("log").count("pay") == (what != "started")


def crash(cli, plan, *, server=False, command=False):
    run = cli.launch(plan)
    until(lambda: "pay" in cli.lines("log"))
    pid = int(cli.lines("pid")[0])
    doomed = [run.pid, *([psutil.Process(pid).ppid(), pid] if command else [])]
    for each in doomed:
        os.kill(each, signal.SIGKILL)
    run.wait()
    if server:
        cli.kill_server()
    return pid


@pytest.mark.parametrize("server", [False, True])
@pytest.mark.slow
def test_a_command_outlives_its_worker_and_the_next_one_waits_for_it(fresh, server):
    pid = crash(fresh, around_pay({"run": f"{WAIT}; echo receipt"}), server=server)
    assert alive(pid)
    assert fresh.status()["status"] == "interrupted"
    resumed = fresh.start("resume", "--json")
    until(lambda: fresh.status()["status"] == "running")
    time.sleep(3)
    fresh.write("go", "")
    node = json.loads(fresh.finish(resumed).stdout)["nodes"]["pay"]
    assert (node["output"], node["attempts"], fresh.lines("log")) == ("receipt", 1, ["first", "pay", "last"])


def test_a_command_whose_keeper_was_killed_is_not_started_beside_itself(cli):
    run = cli.launch(around_pay({"run": f"{WAIT}; echo end >> log", "effect": "idempotent"}))
    until(lambda: "pay" in cli.lines("log"))
    psutil.Process(int(cli.lines("pid")[0])).parent().kill()
    time.sleep(1)
    cli.write("go", "")
    cli.finish(run)
    assert cli.lines("log") == ["first", "pay", "end", "pay", "end", "last"]


@pytest.mark.parametrize(
    ("keys", "runs", "reason"),
    [
        ({"effect": "idempotent"}, 2, None),
        ({}, 1, "in_doubt"),
        ({"effect": "irreversible"}, 1, "in_doubt"),
        ({"happened": [{"cmd": "grep pay log"}]}, 1, None),
        ({"happened": [{"file": "absent"}]}, 2, None),
        ({"happened": [{"cmd": "./no-such-script"}]}, 1, "in_doubt"),
        ({"happened": [{"expr": "1 / 0 == 1"}]}, 1, "in_doubt"),
        ({"happened": [{"file": "log"}], "post": [{"expr": "output == 'receipt'"}]}, 1, "review"),
    ],
)
def test_when_an_attempt_really_died_its_effect_decides(cli, keys, runs, reason):
    crash(cli, around_pay({"run": WAIT} | keys), command=True)
    cli.write("go", "")
    status = cli.json("resume", cli.id, code=3 if reason else 0)
    assert (cli.lines("log").count("pay"), reasons(status)) == (runs, [("pay", reason)] * bool(reason))


def test_a_command_that_alone_is_killed_is_in_doubt_and_not_retried(cli):
    status = cli.run(around_pay({"run": "echo pay >> log; kill -9 $$"}), code=3)
    assert (reasons(status), cli.lines("log")) == ([("pay", "in_doubt")], ["first", "pay"])


def test_a_function_dies_with_its_worker(cli):
    cli.write("effects.py", EFFECTS)
    pid = crash(cli, around_pay({"call": "effects:note_and_wait", "with": {"name": "pay"}}))
    until(lambda: not alive(pid))
    assert reasons(cli.json("resume", cli.id, code=3)) == [("pay", "in_doubt")]


def test_cancel_after_a_crash_ends_the_orphaned_command_and_starts_nothing(cli):
    pid = crash(cli, around_pay({"run": WAIT}))
    assert cli.json("cancel", cli.id)["status"] == "aborted"
    assert (alive(pid), cli.lines("log")) == (False, ["first", "pay"])


def test_a_time_out_holds_while_no_worker_is_alive(cli):
    pid = crash(cli, around_pay({"run": WAIT, "timeout": 2, "retries": 0}))
    until(lambda: not alive(pid))
    assert cli.json("resume", cli.id, code=3)["escalations"][0]["facts"][0]["actual"] == "timed out"


@pytest.mark.slow
def test_kills_at_random_moments_in_a_run_of_quick_nodes(fresh):
    dice, size = random.Random(7), 400
    action = {"run": "echo $REPLAN_NODE >> log", "happened": [{"cmd": 'grep -qx "$REPLAN_NODE" log'}]}
    nodes = {f"n{n}": action | {"needs": [f"n{n - 4}"] * (n >= 4)} for n in range(size)}
    for round in range(5):
        run, goal = fresh.launch({"nodes": nodes}), len(fresh.lines("log")) + dice.randint(5, 50)
        until(lambda goal=goal, run=run: len(fresh.lines("log")) >= goal or run.poll() is not None)
        run.kill()
        if round % 2:
            fresh.kill_server()
    assert fresh.json("resume", fresh.id)["status"] == "verified"
    assert sorted(fresh.lines("log")) == sorted(nodes)


INSTANT = """
import os, sys, time, replan

log = os.open("log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

def note(n: int):
    os.write(log, b"%d\\n" % n)
    if n == 700:
        time.sleep(0.4)
    if n == 1100 and sys.argv[2:]:
        os.kill(os.getpid(), 9)

plan = replan.Plan(parallel=8)
for n in range(1500):
    plan.add(f"n{n}", call=note, with_={"n": n})
print(*(each.node[1:] for each in plan.run(id=sys.argv[1]).escalations))
"""


def test_a_kill_among_instant_calls_repeats_none_and_leaves_no_more_doubts_than_slots(cli):
    script = cli.write("instant.py", INSTANT)
    cli(script, cli.id, "die", program=[sys.executable], code=-signal.SIGKILL)
    doubts, ran = cli(script, cli.id, program=[sys.executable]).stdout.split(), cli.lines("log")
    assert "1100" in doubts
    assert len(doubts) <= 8
    assert len(ran) == len(set(ran))
    assert {*ran, *doubts} == set(map(str, range(1500)))


@pytest.mark.parametrize("ending", ["verified", "failed", "cancelled"])
@pytest.mark.slow
def test_nodes_that_went_out_early_start_only_behind_a_verified_need_even_across_a_kill(cli, ending):
    def node(*needs):
        return {"needs": needs, "run": "echo $REPLAN_NODE >> log"}

    nodes = {"first": node(), "other": node("first"), "pay": node("first") | {"run": f"{WAIT}; test -s go"}}
    nodes |= {"left": node("pay"), "right": node("pay", "other"), "join": node("left", "right")}
    run = cli.launch({"nodes": nodes})
    until(lambda: {"pay", "other"} <= set(cli.lines("log")) and states(cli.status())["other"] == "verified")
    assert [states(cli.status())[id] for id in ("left", "right", "join")] == ["pending"] * 3
    run.kill()
    if ending == "cancelled":
        cli("cancel", cli.id)
    else:
        cli.write("go", "yes" * (ending == "verified"))
        cli("resume", cli.id, code=3 * (ending == "failed"))
    assert sorted(cli.lines("log")) == sorted(nodes if ending == "verified" else ["first", "other", "pay"])
    if ending == "failed":
        cli.resolve("e1", "--accept")
        assert (sorted(cli.lines("log")), cli.lines("log")[-1]) == (sorted(nodes), "join")
