"""Workers on two machines, with PostgreSQL and a Temporal server, under real signals. Run with --cluster."""

import asyncio
import json
import shutil
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
from temporalio.api.command.v1 import Command, ScheduleActivityTaskCommandAttributes
from temporalio.api.enums.v1 import CommandType
from temporalio.api.workflowservice.v1 import PollWorkflowTaskQueueRequest, RespondWorkflowTaskCompletedRequest
from temporalio.client import Client, WorkflowUpdateFailedError

from replan.activities.home import Home
from replan.activities.ledger.store import Ledger
from replan.planner.run.messages import Answer
from replan.workflows.connection import connect
from replan.workflows.payloads import workflow_id
from replan.workflows.routing import lanes_queue, runs_queue
from replan.workflows.settings import pool_of
from support.cli import Cli, alive, outputs, reasons, until
from support.tls import TlsProxy
from support.topology import Topology

WAIT = "echo $$ > pid; echo $WHERE > where; echo pay >> log; until [ -e go ]; do sleep 0.02; done; echo paid"


@pytest.fixture(scope="module")
def topology(tmp_path_factory):
    with Topology(tmp_path_factory.mktemp("topology"), env={"REPLAN_SIGNING_KEY": "0123456789abcdef" * 2}) as started:
        yield started


class Deployment(Cli):
    """A ledger of its own, and a command whose home no worker has."""

    def __init__(self, topology, folder):
        super().__init__(folder / "home", folder / "workspace", "r")
        self.topology, self.workers, self._prefix = topology, {}, folder.name
        self.dir.mkdir()

    def staff(self, *options, env=None, home=None, **own):
        """Start a worker for each further keyword, with those options too. WHERE is its name."""
        for name, more in own.items():
            env_of = {"WHERE": name, "REPLAN_DATABASE_URL": self.env["REPLAN_DATABASE_URL"]} | (env or {})
            self.workers[name] = self.topology.worker(
                f"{self._prefix}-{name}", "--lease", "4", *options, *more, env=env_of, home=home, wait=False
            )
        return [self.workers[name].ready() for name in own]

    def paying(self, **keys):
        """Gives the command that follows the run, and the worker that has `pay` under way."""
        run = self.launch({"nodes": {"pay": {"run": WAIT} | keys, "last": {"needs": "pay", "run": "echo last >> log"}}})
        until(lambda: self.lines("log"))
        return run, self.workers[self.lines("where")[0]]


@pytest.fixture
def at(topology, tmp_path, monkeypatch):
    for name, value in (topology.env | {"REPLAN_DATABASE_URL": topology.database.new_database()}).items():
        monkeypatch.setenv(name, value)
    yield (deployment := Deployment(topology, tmp_path))
    deployment.write("go", "")
    deployment.close()
    for worker in deployment.workers.values():
        worker.kill()
        assert worker.lines()


def facts(status):
    return " ".join(str(fact["actual"]) for each in status["escalations"] for fact in each["facts"])


def test_processes_that_start_at_once_on_an_empty_database_migrate_it_once(at, tmp_path):
    runs = [at.start("runs", "--json", env={"REPLAN_HOME": str(tmp_path / f"home{n}")}) for n in range(4)]
    assert [json.loads(at.finish(run).stdout) for run in runs] == [[]] * 4


def test_two_workers_share_a_run_within_their_slots_and_another_machine_reads_it(at, tmp_path):
    a, _ = at.staff("--slots", "2", a=(), b=())
    work = 'echo "+$WHERE" >> log; sleep 0.5; echo "-$WHERE" >> log; seq 20000; echo $WHERE'
    status = at.run({"nodes": {"each": {"for_each": "lists.range(10)", "pre": [{"which": "seq"}], "run": work}}})
    assert ({text[-1] for text in outputs(status)["each"]}, len(at.lines("log"))) == ({"a", "b"}, 20)
    running = {"a": 0, "b": 0}
    for line in at.lines("log"):
        running[line[1]] += 1 if line[0] == "+" else -1
        assert running[line[1]] <= 2
    logs = at("logs", "r", "each[3]", env={"REPLAN_HOME": str(tmp_path / "reader")}).stdout
    assert logs.startswith("[the first ")
    assert logs.endswith(outputs(status)["each[3]"][-100:] + "\n")
    at("gc", "r")
    (folder,) = (a.home / "runs").iterdir()
    subprocess.run(["touch", "-d", "yesterday", folder], check=True)
    assert at.json("gc", env={"REPLAN_HOME": str(a.home)})["orphans"] == [folder.name]


def test_a_paused_worker_is_fenced_and_its_once_command_is_not_run_again(at):
    at.staff(a=(), b=())
    run, owner = at.paying(happened=[{"file": "absent"}])
    owner.pause()
    status = json.loads(at.finish(run, 3).stdout)
    assert (reasons(status), "fell silent" in facts(status)) == ([("pay", "in_doubt")], True)
    at.write("go", "")
    owner.resume()
    until(lambda: any("silent for" in line["message"] for line in owner.lines()))
    assert reasons(at.status()) == [("pay", "in_doubt")]
    at.resolve("e1", "--accept")
    assert at.lines("log") == ["pay", "last"]


def test_a_woken_worker_ends_the_idempotent_command_that_another_has_run_again(at):
    at.staff(a=(), b=())
    run, owner = at.paying(effect="idempotent")
    first = int(at.lines("pid")[0])
    owner.pause()
    until(lambda: at.lines("log") == ["pay", "pay"])
    owner.resume()
    until(lambda: not alive(first))
    at.write("go", "")
    assert outputs(json.loads(at.finish(run).stdout))["pay"] == "paid"


def test_a_worker_that_is_started_again_in_time_collects_its_command(at):
    at.staff("--lease", "60", a=(), b=())
    run, owner = at.paying()
    owner.kill(family=False)
    owner.start()
    at.write("go", "")
    assert (outputs(json.loads(at.finish(run).stdout))["pay"], at.lines("log")) == ("paid", ["pay", "last"])


def test_the_database_and_the_server_restart_under_a_function_and_nothing_is_in_doubt(at):
    workers = at.staff(a=(), b=())
    at.write(
        "f.py", f"import subprocess\ndef pay(): return subprocess.check_output(['bash', '-c', {WAIT!r}], text=True)"
    )
    run, _ = at.paying(run=None, call="f:pay")
    at.topology.database.kill()
    at.topology.temporal.restart()
    at.write("go", "")
    until(lambda: all(any("tried again" in line["message"] for line in each.lines()) for each in workers))
    at.topology.database.start()
    assert (outputs(json.loads(at.finish(run).stdout))["pay"], at.lines("log")) == ("paid\n", ["pay", "last"])


def test_continue_as_new_disturbs_no_long_node_and_cancel_ends_it_from_another_machine(at, tmp_path):
    short = "import replan.workflows.workflow as w; w.HISTORY_EVENTS = 40; from replan.cli.main import main; main()"
    for name in "ab":
        env = {"WHERE": name, "REPLAN_DATABASE_URL": at.env["REPLAN_DATABASE_URL"]}
        at.workers[name] = at.topology.worker(f"rolling-{name}", env=env, program=(sys.executable, "-P", "-c", short))
    chain = {
        f"n{n}": {"run": "sleep 0.11; echo $REPLAN_NODE >> log", "needs": [f"n{n - 1}"] * (n > 0)} for n in range(15)
    }
    chain["n0"]["undo"] = {"run": "touch undone"}
    run = at.launch({"nodes": {"pay": {"run": WAIT}} | chain})
    until(lambda: "n14" in at.lines("log"))
    elsewhere = {"REPLAN_HOME": str(tmp_path / "elsewhere")}
    assert at.json("status", "r", env=elsewhere)["status"] == "running"
    assert at.json("cancel", "r", "--undo", env=elsewhere)["status"] == "aborted"
    at.finish(run, 1)
    assert sorted(at.lines("log")) == sorted(["pay", *chain])
    assert (alive(int(at.lines("pid")[0])), (at.dir / "undone").exists()) == (False, True)


def test_a_node_that_no_worker_can_take_comes_to_a_person_who_can_retry(at):
    at.staff(a=())
    (gpu,) = at.staff(gpu=("--queue", "gpu"), env={"TOKEN": "a-secret-value"})
    assert "--queue big" in at.run("nodes: {a: {run: 'true', queue: big}}", code=2)["errors"][0]["message"]
    at.env["TOKEN"] = "a-secret-value"
    plan = "secrets: [TOKEN]\nnodes: {a: {run: echo $WHERE}, b: {needs: a, queue: gpu, run: echo $WHERE}}"
    assert "lacks the secret TOKEN" in facts(at.run(plan, code=3))
    at.staff(b=(), env={"TOKEN": "a-secret-value"})
    assert gpu.stop() == 0
    status = at.resolve("e1", "--retry", code=3)
    assert (outputs(status)["a"], "no worker serves it" in facts(status)) == ("b", True)
    gpu.start()
    shutil.copytree(at.dir.rename(moved := at.dir.with_name("moved")), at.dir)
    assert "another folder" in facts(at.resolve("e2", "--retry", code=3))
    shutil.rmtree(at.dir)
    moved.rename(at.dir)
    assert outputs(at.resolve("e3", "--retry"))["b"] == "gpu"


def test_a_bridge_that_fails_is_taken_back_by_the_homes_that_committed_it(at):
    at.staff(a=(), b=())
    made = {f"make{n}": {"run": f"echo made > made{n}", "post": [{"file": f"made{n}"}]} for n in range(4)}
    scripted_proposer = f"echo '{json.dumps({'nodes': made})}'"
    plan = {
        "budget": {"replans": 1, "samples": 1},
        "nodes": {"a": {"run": "cat made? >> seen; false", "effect": "once"}},
    }
    at.run(plan, "--proposer", scripted_proposer, code=3)
    history = at.json("history", "r")
    assert {each["node"] for each in history if each["kind"] == "verified"} == set(made)
    assert not list(at.dir.glob("made*"))


def test_temporals_port_finds_a_run_and_can_neither_read_nor_command_it(at):
    at.staff(a=())
    at.run("nodes: {a: {run: 'false'}}", code=3)
    with Ledger(Home(at.home)) as ledger:
        workflow, pool = workflow_id(ledger.run("r")), pool_of(ledger)
    touch = {"run": f"touch {at.dir}/unsigned"}

    async def outsider():
        client = await Client.connect(at.topology.temporal.address)
        query = f"ReplanRun = 'r' AND ReplanStatus = 'waiting' AND ReplanEscalations = 1 AND WorkflowId = '{workflow}'"
        while not (await client.count_workflows(query)).count:
            await asyncio.sleep(0.1)
        handle = client.get_workflow_handle(workflow)
        events = (await handle.fetch_history()).events
        assert not any(b"false" in each.SerializeToString() for each in events)
        assert b'"a"' in [each.user_metadata.summary.data for each in events], "the UI still names the node"
        answer = {"escalation": "e1", "choice": "run", "who": "x"} | touch
        with pytest.raises(WorkflowUpdateFailedError):
            await handle.execute_update("answer", answer)
        assert reasons(at.status()) == [("a", "exhausted")]
        await handle.terminate()
        state = {"plan": {"nodes": {"x": touch}}, "pool": pool, "on_workers": True}
        for id in (workflow, "stranger@0"):
            started = await client.start_workflow("replan", state, id=id, task_queue=runs_queue(pool))
            while (await started.describe()).raw_description.pending_workflow_task.attempt < 2:
                await asyncio.sleep(0.1)
            await started.terminate()
        await send_unsigned_lane(client)

    async def send_unsigned_lane(client):
        """As a workflow of the outsider's own, under the run's id, would."""

        trip = {
            "queue": "default",
            "lane": {"id": 1, "attempts": [{"node": "x", "number": 1, "step": "act", "spec": touch}]},
        }
        started = await client.start_workflow("own", id=workflow, task_queue="outsider")
        poll = PollWorkflowTaskQueueRequest(namespace="default", task_queue={"name": "outsider"})
        task = await client.workflow_service.poll_workflow_task_queue(poll)
        lane = ScheduleActivityTaskCommandAttributes(
            activity_id="1",
            activity_type={"name": "land"},
            task_queue={"name": lanes_queue(pool, "default")},
            input={"payloads": await client.data_converter.encode([trip])},
            start_to_close_timeout=timedelta(seconds=30),
        )
        command = Command(
            command_type=CommandType.COMMAND_TYPE_SCHEDULE_ACTIVITY_TASK, schedule_activity_task_command_attributes=lane
        )
        done = RespondWorkflowTaskCompletedRequest(namespace="default", task_token=task.task_token, commands=[command])
        await client.workflow_service.respond_workflow_task_completed(done)
        while not (await started.describe()).raw_description.pending_activities[0].HasField("last_failure"):
            await asyncio.sleep(0.1)
        await started.terminate()

    asyncio.run(asyncio.wait_for(outsider(), 60))
    assert not (at.dir / "unsigned").exists()
    assert at.workers["a"].running


def test_a_namespace_that_takes_no_search_attributes_still_runs(at):
    name = "closed"
    create = [at.topology.temporal.program, "operator", "namespace", "create", "-n", name]
    subprocess.run([*create, "--address", at.topology.temporal.address], check=True, capture_output=True)
    refusal = "RPCError('not allowed', RPCStatusCode.PERMISSION_DENIED, b'')"
    forbidding = f"""
from unittest import mock
from temporalio.service import RPCError, RPCStatusCode, OperatorService
mock.patch.object(OperatorService, 'add_search_attributes', side_effect={refusal}).start()
from replan.cli.main import main; main()"""
    at.write("plan.yaml", "nodes: {a: {run: 'true'}}")
    at.env["TEMPORAL_NAMESPACE"] = name
    done = at("run", "plan.yaml", program=(sys.executable, "-P", "-c", forbidding))
    assert "without search attributes" in done.stderr


def test_candidates_are_drawn_and_checked_on_the_workers_and_only_the_winner_arrives(at):
    at.staff(a=(), b=())
    scripted_proposer = """
        import json, sys
        print(json.dumps({"files": {"n.txt": str(json.load(sys.stdin)["sample"])}}))
    """
    at.write("scripted.py", scripted_proposer)
    how = {"writes": ["n.txt"], "strategy": "best_of_n", "n": 4, "prompt": "Write the number"}
    plan = {"nodes": {"write": {"generate": how, "post": [{"cmd": "grep -x 2 n.txt"}]}}}
    at.run(plan, "--proposer", "python3 scripted.py")
    assert at.lines("n.txt") == ["2"]
    assert not list(at.home.glob("runs/*/*.*/"))


def test_a_quest_is_judged_by_the_workers_and_answered_from_another_machine(at, tmp_path):
    at.staff(a=(), b=())
    at.write("items.csv", "n\n1\n2\n")
    at.write("gate.yaml", "prompt: Double it\npost: [{cmd: echo $WHERE >> log}, {expr: output == int(item.n) * 2}]")
    at("quest", "scan", "items.csv", "--gate", "gate.yaml", "--id", "r")
    at.env["REPLAN_HOME"] = str(tmp_path / "agent")
    assert at.json("quest", "next", "r")["item"] == "0"
    for item, data, code in (("0", "3", 1), ("0", "2", 0), ("1", "4", 0)):
        verdict = at.json("quest", "submit", "r", item, "--data", data, code=code)
    assert (verdict["remaining"], len(at.lines("log")), set(at.lines("log")) <= {"a", "b"}) == (0, 3, True)
    until(lambda: at.status()["status"] == "verified")


def test_a_worker_and_a_command_reach_temporal_by_mutual_tls(at, tmp_path):
    with TlsProxy(tmp_path, at.topology.temporal.port) as proxy:
        at.env |= {"TEMPORAL_ADDRESS": proxy.address, "TEMPORAL_API_KEY": "key-of-the-command"}
        at.env["TEMPORAL_TLS_SERVER_CA_CERT_PATH"] = str(proxy.authority)
        options = ["--address", proxy.address, "--tls-ca", proxy.authority]
        options += ["--tls-cert", proxy.certificate, "--tls-key", proxy.key]
        at.staff(a=options, env={"TEMPORAL_API_KEY": "key-of-the-worker"})
        assert "cannot connect" in json.dumps(at.run("nodes: {a: {run: echo $WHERE}}", code=70))
        at.env |= {"TEMPORAL_TLS_CLIENT_CERT_PATH": str(proxy.certificate)}
        at.env |= {"TEMPORAL_TLS_CLIENT_KEY_PATH": str(proxy.key)}
        assert outputs(at.json("resume", "r")) == {"a": "a"}


def test_workers_hold_back_a_run_that_was_restored_from_a_dump_until_a_person_vouches(at):
    (first,) = at.staff(a=())
    at.run("nodes: {pay: {run: 'test -e paid || { touch paid; false; }; echo pay >> log'}}", code=3)
    first.stop()
    programs, url = Path(at.topology.database.command[0]).parent, at.env["REPLAN_DATABASE_URL"]
    dump = subprocess.check_output([programs / "pg_dump", "--clean", url])
    subprocess.run([programs / "psql", "-q", url], input=dump, check=True, capture_output=True)
    (second,) = at.staff(b=())
    assert "--restored" in at("resolve", "r", "e1", "--retry", code=2).stderr

    async def answer_past_the_command():
        with Ledger(Home(at.home)) as ledger:
            async with connect(ledger, ledger.run("r")) as connection:
                await connection.answer(Answer("e1", "retry", "tester"))

    asyncio.run(answer_past_the_command())
    until(lambda: "--restored" in second.log.read_text())
    assert at.lines("log") == []
    assert (at.json("resume", "r", "--restored", "--wait")["status"], at.lines("log")) == ("verified", ["pay"])
