"""The embedded server, and what the workflow asks of Temporal."""

import asyncio
import json
import socket
import sys
from contextlib import asynccontextmanager

import psutil
import pytest
from temporalio.client import Client, WorkflowUpdateFailedError

from replan.activities.ledger.store import Ledger
from replan.activities.programs import TEMPORAL
from replan.planner.run.messages import Answer
from replan.workflows.connection import connect
from support.cli import outputs, reasons, until


def patched(code):
    """The replan command, after a line of Python."""
    return sys.executable, "-P", "-c", f"{code}\nfrom replan.cli.main import main; main()"


@asynccontextmanager
async def temporal(run):
    with Ledger() as ledger:
        async with connect(ledger, ledger.run(run)) as connection:
            yield connection


def processes_of(home):
    found = []
    for process in psutil.process_iter(["cwd", "environ", "status"]):
        of_home = (process.info["environ"] or {}).get("REPLAN_HOME") == str(home)
        in_home = (process.info["cwd"] or "").startswith(str(home))
        found += [process] * ((of_home or in_home) and process.pid != psutil.Process().pid)
    return found


@pytest.mark.slow
def test_commands_that_start_at_once_share_one_server_which_then_stops_itself(fresh):
    fresh.write("f.py", "def f(): return 1")
    fresh.write("plan.yaml", "nodes: {a: {run: sleep 1}, b: {call: 'f:f'}}")
    runs = [fresh.start("run", "plan.yaml", "--json") for _ in range(3)]
    assert [json.loads(fresh.finish(run).stdout)["status"] for run in runs] == ["verified"] * 3
    assert [process.name() for process in processes_of(fresh.home)].count("temporal") == 1
    until(lambda: not processes_of(fresh.home), 60)
    assert len(fresh.json("runs")) == 3
    assert not processes_of(fresh.home), "reading needs no server"


def test_continue_as_new_keeps_a_long_node_a_long_function_and_an_open_escalation(cli):
    cli.write(
        "f.py",
        "import os, time\ndef wait():\n    open('log', 'a').write('call\\n')\n"
        "    while not os.path.exists('go'): time.sleep(0.02)",
    )
    nodes = {
        "long": {"run": "echo long >> log; until [ -e go ]; do sleep 0.02; done; echo done"},
        "call": {"call": "f:wait"},
        "broken": {"run": "false"},
    } | {f"n{n}": {"run": "sleep 0.11; echo $REPLAN_NODE >> log", "needs": [f"n{n - 1}"] * (n > 0)} for n in range(20)}
    run = cli.launch({"nodes": nodes}, program=patched("import replan.workflows.workflow as w; w.HISTORY_EVENTS = 40"))
    until(lambda: "n19" in cli.lines("log"))
    assert reasons(cli.status()) == [("broken", "exhausted")]
    status = cli.resolve("e1", "--run", "touch go")
    cli.finish(run)
    assert (outputs(status)["long"], sorted(cli.lines("log"))) == ("done", sorted(set(nodes) - {"broken"}))

    async def workflows():
        async with temporal(cli.id) as connection:
            return (await connection.client.count_workflows(f"WorkflowId = '{connection.queue}'")).count

    assert until(lambda: asyncio.run(workflows()) >= 4)


def test_an_answer_without_the_runs_signature_is_refused(cli):
    waiting = cli.launch("nodes: {a: {run: 'false'}}", "--wait")
    until(lambda: any(each["run"] == cli.id for each in cli.json("inbox")))

    async def unsigned():
        async with temporal(cli.id) as connection:
            outsider = await Client.connect(connection.client.service_client.config.target_host)
            answer = {"escalation": "e1", "choice": "run", "who": "x", "run": "touch pwned"}
            with pytest.raises(WorkflowUpdateFailedError):
                await outsider.get_workflow_handle(connection.queue).execute_update("answer", answer)
            await outsider.get_workflow_handle(connection.queue).cancel()

    asyncio.run(unsigned())
    cli.finish(waiting, 1)
    assert not (cli.dir / "pwned").exists()


@pytest.mark.parametrize(
    "target",
    ["replan.planner.recovery.ladder.on_trouble", "replan.activities.attempts.record.Record.finish"],
    ids=["workflow", "activity"],
)
@pytest.mark.slow
def test_a_fault_in_the_engine_stops_the_command_and_the_run_resumes(cli, target):
    plan = "nodes: {a: {run: 'echo a >> log; false', fallbacks: [{run: 'true'}]}}"
    broken = patched(f"from unittest import mock; mock.patch('{target}', side_effect=KeyError('boom')).start()")
    assert "boom" in cli.run(plan, program=broken, code=70)["errors"][0]["message"]
    assert (cli.json("resume", cli.id)["status"], cli.lines("log")) == ("verified", ["a"])


def test_a_run_whose_workflow_was_terminated_says_so_and_can_be_cancelled(cli):
    cli.run("nodes: {a: {run: 'false'}}", code=3)

    async def terminate():
        async with temporal(cli.id) as connection:
            await connection.client.get_workflow_handle(connection.queue).terminate()

    asyncio.run(terminate())
    assert "Temporal" in cli("resolve", cli.id, "e1", "--retry", code=70).stderr
    assert cli.json("cancel", cli.id)["status"] == "aborted"


def test_a_server_of_ones_own(fresh):
    binary = asyncio.run(TEMPORAL.path())
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    env = {"TEMPORAL_ADDRESS": f"127.0.0.1:{port}", "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    assert "cannot connect" in fresh.run("nodes: {a: {run: echo hi}}", env=env, code=70)["errors"][0]["message"]
    server = fresh.start(
        "server", "start-dev", "--ip", "127.0.0.1", "--port", port, "--headless", program=[binary], env=env
    )
    assert until(lambda: "Temporal Server" in server.stdout.readline())
    assert outputs(fresh.json("resume", env=env)) == {"a": "hi"}
    assert not (fresh.home / "temporal").exists()


def test_a_missing_server_program_is_named(fresh):
    refusal = fresh.run("nodes: {a: {run: 'true'}}", env={"REPLAN_TEMPORAL_BIN": "absent"}, code=2)
    assert "REPLAN_TEMPORAL_BIN" in refusal["errors"][0]["message"]


@pytest.mark.sqlite
def test_whoever_reaches_the_embedded_servers_port_reads_nothing_of_a_run(cli):
    plan = "goal: private goal\nnodes: {private_id: {goal: private too, run: 'echo private output; false'}}"
    cli.run(plan, code=3)
    cli.write("bridge.yaml", "nodes: {private_id: {needs: private_need}}")
    assert "private_need" in cli("resolve", cli.id, "e1", "--bridge", "bridge.yaml", code=2).stderr
    cli.resolve("e1", "--accept", "--note", "private note")

    async def read():
        async with temporal(cli.id) as connection:
            outsider = await Client.connect(connection.client.service_client.config.target_host)
            return (await outsider.get_workflow_handle(connection.queue).fetch_history()).events

    events = asyncio.run(read())
    assert len(events) > 20
    assert not [event for event in events if b"private" in event.SerializeToString()]


@pytest.mark.own_worker
def test_a_workflow_task_that_a_kill_cut_off_is_not_waited_out(cli):
    dying = """
import os, replan.planner.engine.machine as m, replan.workflows.workflow as w
w.task_timeout = lambda nodes: w.timedelta(seconds=120)
handle = m.Machine.handle
m.Machine.handle = lambda *args: os.kill(os.getpid(), 9) if os.path.exists("log") else handle(*args)"""
    plan = "nodes: {a: {run: echo a >> log}, b: {needs: a, run: echo b >> log}}"
    cli.finish(cli.launch(plan, program=patched(dying)), -9)
    assert (cli.json("resume", cli.id)["status"], cli.lines("log")) == ("verified", ["a", "b"])

    async def events():
        async with temporal(cli.id) as connection:
            return (await connection.client.get_workflow_handle(connection.queue).fetch_history()).events

    assert not any(each.HasField("workflow_task_timed_out_event_attributes") for each in asyncio.run(events()))


@pytest.mark.own_worker
@pytest.mark.slow
def test_refused_answers_do_not_use_up_a_workflows_updates(cli):
    program = patched("import replan.workflows.workflow as w; w.MOST_UPDATES = 5")
    waiting = cli.launch("nodes: {a: {run: 'false'}}", "--wait", program=program)
    until(lambda: any(each["run"] == cli.id for each in cli.json("inbox")))

    async def pester():
        async with temporal(cli.id) as connection:
            sent = [connection.answer(Answer("e9", "retry", "x")) for _ in range(15)]
            refusals = await asyncio.gather(*sent, return_exceptions=True)
            history = await connection.client.get_workflow_handle(connection.queue).fetch_history()
            return refusals, history.events[0].workflow_execution_started_event_attributes.continued_execution_run_id

    refusals, earlier = asyncio.run(pester())
    assert (["e9" in str(each) for each in refusals], bool(earlier)) == ([True] * 15, True)
    cli.resolve("e1", "--accept")
    cli.finish(waiting)
