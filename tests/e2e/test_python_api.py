import asyncio
import json
import signal
import sys
import threading

import pytest

import replan
from support.cli import outputs, until

SCRIPT = """
import os, time
import activities, planner, workflows
import replan

plan = replan.Plan("Count", inputs={"n": 3})

@plan.node
def numbers(n: int) -> list[int]:
    '''List the numbers.'''
    open("log", "a").write("numbers\\n")
    return list(range(n))

@plan.node(for_each=numbers, effect="idempotent")
def squares(item: int) -> int:
    return activities.square(item)

@plan.node(effect="idempotent")
def total(squares: list[int]) -> int:
    open("waiting", "w")
    while not os.path.exists("go"):
        time.sleep(0.02)
    return sum(squares)

if __name__ == "__main__":
    print(plan.run(id=os.environ["ID"]).outputs["total"])
"""


@pytest.fixture
def script(cli):
    cli.write("activities.py", "def square(n): return n * n")
    cli.write("planner.py", "")
    cli.write("workflows.py", "")
    cli.write("job.py", SCRIPT)
    return lambda: cli.start("job.py", program=[sys.executable], env={"ID": cli.id})


@pytest.mark.parametrize("again", ["script", "command"])
@pytest.mark.slow
def test_a_script_beside_its_own_activities_py_survives_a_kill(cli, script, again):
    first = script()
    until((cli.dir / "waiting").exists)
    first.send_signal(signal.SIGKILL)
    cli.write("go", "")
    if again == "script":
        assert cli.finish(script()).stdout == "5\n"
    status = cli.json("resume", cli.id)
    assert (outputs(status)["total"], cli.lines("log")) == (5, ["numbers"])
    assert status["nodes"]["numbers"]["goal"] == "List the numbers."


def test_closures_checks_fallbacks_and_answers(cli):
    seen, healthy = [], threading.Event()
    plan = replan.Plan(inputs={"start": 1})

    def cached(start):
        return start + 10

    @plan.node(fallbacks=[cached], post=[lambda output: output > 5])
    def fetch(start: int) -> int:
        seen.append(replan.context().node)
        return start

    @plan.node
    def publish(fetch: int) -> str:
        assert healthy.is_set(), "the site is down"
        return f"published {fetch}"

    plan.add("shout", needs=[publish], run=["echo", "${{ nodes.publish.output }}!"])
    result = plan.run(id=cli.id, inputs={"start": 2}, workspace=cli.dir)
    assert (result.status, result.escalations[0].node) == ("waiting", "publish")
    assert "the site is down" in result.escalations[0].facts[0].actual
    assert result.escalations[0] in replan.inbox()
    assert "run its program again" in cli("resume", cli.id, code=2).stderr

    healthy.set()
    assert replan.resolve(cli.id, "e1", retry=True).status == "verified"
    assert plan.run(id=cli.id, inputs={"start": 2}, workspace=cli.dir).outputs["shout"] == "published 12!"
    assert (seen, replan.status(cli.id).spent.repairs) == (["fetch"], 1)
    assert [entry.kind for entry in replan.history(cli.id, "shout")] == [
        "invalidated",
        "pending",
        "ready",
        "executing",
        "verified",
    ]


def test_async_functions_run_on_the_callers_loop(cli):
    async def main():
        plan, meeting = replan.Plan(), asyncio.Barrier(3)

        @plan.node(for_each=range(3))
        async def meet(item: int) -> str:
            await meeting.wait()
            return replan.context().idempotency_key

        @plan.node(timeout=0.2, fallbacks=[lambda: "in time"])
        async def hangs() -> None:
            await asyncio.sleep(99)

        with pytest.raises(replan.BadInput, match="await arun"):
            plan.run()
        return await plan.arun(workspace=cli.dir)

    result = asyncio.run(main())
    assert (len(set(result.outputs["meet"])), result.outputs["hangs"]) == (3, "in time")


def test_a_plan_file_from_python(cli):
    path = cli.write("plan.yaml", "inputs: {v: 1}\nnodes: {a: {run: [cat, plan.yaml, '${{ inputs.v }}']}}")
    result = replan.Plan.load(path).run(inputs={"v": "absent"})
    assert "absent" in json.dumps([fact.actual for fact in result.nodes["a"].facts])
    assert replan.cancel(result.id).status == "aborted"
    assert result.id in [run.id for run in replan.runs()]


def test_mistakes_are_named_before_anything_runs():
    plan = replan.Plan(inputs={"region": "eu"})
    with pytest.raises(replan.PlanError, match="did you mean 'region'"):
        plan.add("a", call=lambda regoin: 1)
    with pytest.raises(replan.PlanError, match="did you mean 'retries'"):
        plan.add("a", run="x", retires=1)
    plan.add("a", run="x", needs=["b"])
    with pytest.raises(replan.PlanError, match="there is no node 'b'"):
        plan.run()


def test_what_a_thread_cannot_have_is_refused(cli):
    plan = replan.Plan()
    plan.add("a", call=lambda: 1, env={"V": "1"})
    with pytest.raises(replan.PlanError, match="module:function"):
        plan.run()


def test_a_function_that_outlasts_its_time_out_is_in_doubt_since_it_runs_on(cli):
    plan, release = replan.Plan(), threading.Event()
    plan.add("a", call=lambda: release.wait(30), timeout=0.2, retries=2, happened=[{"file": "absent"}])
    result = plan.run(workspace=cli.dir)
    release.set()
    assert (result.escalations[0].reason, result.nodes["a"].attempts) == ("in_doubt", 1)


def test_a_function_cannot_change_what_other_nodes_read(cli):
    plan = replan.Plan(inputs={"xs": [1]})
    plan.add("rows", call=lambda: list(range(5000)))
    plan.add("drain", call=lambda rows, xs: rows.clear() or xs.clear())
    plan.add("count", call=lambda rows, xs, drain: len(rows) + len(xs))
    assert plan.run(workspace=cli.dir).outputs["count"] == 5001


def test_a_script_with_no_main_guard_is_never_imported(cli, script):
    cli.write("job.py", SCRIPT.replace('if __name__ == "__main__":', "if open('log', 'a').write('top\\n'):"))
    first = cli.start("job.py", program=[sys.executable], env={"ID": cli.id})
    until((cli.dir / "waiting").exists)
    first.kill()
    assert "run its program again" in cli("resume", cli.id, code=2).stderr
    assert cli.lines("log").count("top") == 1
