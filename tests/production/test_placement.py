"""Several workers in one process, on one real ledger: who carries an attempt out, and who is fenced."""

import asyncio
import os
import shutil
import threading
from dataclasses import replace

import pytest

from replan.activities.attempts import actions, placement
from replan.activities.attempts.bench import Bench, Shared
from replan.activities.attempts.placement import Place
from replan.activities.attempts.runner import Runner, WorkerLeft
from replan.activities.home import Home, lock
from replan.activities.ledger.roster import Member, Roster
from replan.activities.ledger.store import Ledger, Receipt
from replan.activities.workspace import mark_of, unseen
from replan.client.create import create
from replan.planner.plan.model import Node, Plan, Sandbox
from replan.planner.run.messages import Attempt, Draw, Guard, Lane, TakeBack
from replan.workflows.routing import Trip
from replan.workflows.worker import land

PAY = "echo pay >> log"
WAIT = "echo $$ > pid; echo pay >> log; until [ -e go ]; do sleep 0.02; done; echo paid"


class Worker:
    def __init__(self, world, name, home, queues):
        self.ledger = Ledger(Home(world.folder / home))
        self.id = f"{self.ledger.home.id}.{name}"
        self.member = Member(self.id, name, queues)
        self.alive, self.shared = lock(self.ledger.home.worker_lock(self.id)), Shared(self.id)
        self.ledger.make_folder(world.run.key)
        self.runner = Runner(Bench(self.ledger, world.run, self.alive, {}, None, self.shared))
        self.renew(60)

    def renew(self, lease):
        Roster(self.ledger, self.runner.bench.context.pool).renew(self.member, lease)

    def die(self):
        self.runner.bench.control.leave(0)
        assert self.runner.wait_until_idle(10)
        self.alive.close()

    async def land(self, lane, declined=None, **place):
        return await land(self.runner, Trip(lane, "default", declined or {}), Place(lambda: self.member, **place))

    async def outcome(self, lane, **options):
        (outcome,) = (await self.land(lane, **options)).report.outcomes
        return outcome


class World:
    def __init__(self, folder):
        self.folder, self.workers = folder, []
        with Ledger() as ledger:
            self.run = create(ledger, Plan(nodes={"pay": {"run": "true"}}), "r", folder).run

    def worker(self, name, home=None, queues=("default",)):
        self.workers.append(Worker(self, name, home or name, queues))
        return self.workers[-1]

    @property
    def log(self):
        return (self.folder / "log").read_text().split() if (self.folder / "log").exists() else []

    async def under_way(self, worker, lane):
        task = asyncio.create_task(worker.land(lane))
        async with asyncio.timeout(30):
            while not self.log:
                await asyncio.sleep(0.01)
        return task

    def go(self):
        (self.folder / "go").touch()


@pytest.fixture
def world(tmp_path, monkeypatch):
    monkeypatch.setenv("REPLAN_DATABASE_URL", os.environ.get("REPLAN_DATABASE_URL", f"sqlite:///{tmp_path}/ledger.db"))
    for name in ("_SECOND_LOOK_SECONDS", "_WAIT_SECONDS", "_SLOT_SECONDS"):
        monkeypatch.setattr(placement, name, 0.01)
    yield (world := World(tmp_path))
    world.go()
    for worker in world.workers:
        worker.die()
        worker.shared.keepers.close()
        worker.ledger.__exit__()


@pytest.fixture
def anyio_backend():
    return "asyncio"


pytestmark = pytest.mark.anyio


def lane(run, number=1, **keys):
    return Lane(1, [Attempt("pay", number, "act", Node(run=run, **keys), begun=True)])


async def test_of_two_workers_that_get_the_same_lanes_at_once_one_acts(world):
    a, b = world.worker("a"), world.worker("b")
    for number in range(1, 16):
        landings = await asyncio.gather(a.land(lane(PAY, number)), b.land(lane(PAY, number)))
        assert any(each.report for each in landings)
    assert world.log == ["pay"] * 15


async def test_a_live_owner_is_waited_for_and_is_the_one_that_ends_its_command(world):
    a, b = world.worker("a"), world.worker("b")
    first = await world.under_way(a, lane(WAIT))
    for copy in (lane(WAIT), replace(lane(WAIT), stop=True), replace(lane(WAIT), dismissed=True)):
        landing = await b.land(copy)
        assert (landing.report, landing.worker) == (None, a.id)
    assert (await a.outcome(replace(lane(WAIT), stop=True))).result == "cancelled"
    await first
    with pytest.raises(ProcessLookupError):
        os.kill(int((world.folder / "pid").read_text()), 0)


async def test_a_lane_that_comes_after_its_stop_starts_nothing(world):
    a, b = world.worker("a"), world.worker("b")
    await a.land(replace(lane(PAY), stop=True))
    assert ((await b.outcome(lane(PAY))).result, world.log) == ("cancelled", [])


@pytest.mark.parametrize(("effect", "result"), [("once", "in_doubt"), ("idempotent", "died")])
async def test_a_silent_owner_is_fenced_and_happened_is_not_believed(world, effect, result):
    a, b = world.worker("a"), world.worker("b")
    work = lane(WAIT, effect=effect, happened=[{"file": "absent"}])
    first = await world.under_way(a, work)
    a.renew(0)
    assert (await b.outcome(work)).result == result
    world.go()
    with pytest.raises(WorkerLeft):
        await first
    assert ((await a.outcome(work)).result, world.log) == (result, ["pay"])


@pytest.mark.parametrize("home", ["a", "b"])
async def test_a_worker_that_stalls_just_before_the_launch_is_not_launched_for(world, monkeypatch, home):
    a, b = world.worker("a"), world.worker("b", home)
    stalled, wake, perform = threading.Event(), threading.Event(), actions.Run.perform
    monkeypatch.setattr(actions.Run, "perform", lambda *args: (stalled.set(), wake.wait(30), perform(*args))[-1])
    work = lane(PAY, happened=[{"file": "log"}])
    first = asyncio.create_task(a.land(work))
    await asyncio.to_thread(stalled.wait, 30)
    a.renew(0)
    assert (await b.outcome(work)).result == "in_doubt"
    wake.set()
    with pytest.raises(WorkerLeft):
        await first
    assert world.log == ["pay"]


async def test_a_command_is_collected_in_its_own_home_and_waited_for_while_a_lease_holds_there(world):
    a, far = world.worker("a"), world.worker("far")
    first = await world.under_way(a, lane(WAIT))
    await asyncio.to_thread(a.die)
    await asyncio.gather(first, return_exceptions=True)
    Roster(a.ledger, a.runner.bench.context.pool).tidy()
    landing = await far.land(lane(WAIT))
    assert (landing.report, landing.worker) == (None, None)
    again = world.worker("again", home="a")
    assert (await far.land(lane(WAIT))).worker == again.id
    world.go()
    assert ((await again.outcome(lane(WAIT))).result, world.log) == ("verified", ["pay"])
    assert far.ledger.logs("r", "pay", 1) == {"stdout": b"paid\n"}


async def test_a_lane_goes_round_those_that_lack_something_and_then_to_a_person(world):
    a, b, _ = world.worker("a"), world.worker("b"), world.worker("gpu", queues=("gpu",))
    work = Lane(1, [Attempt("pay", 1, "act", Node(run=PAY))])
    landing = await a.land(work, lack=lambda _: "lacks this")
    assert (landing.worker, landing.declined) == (b.id, {a.id: "worker a lacks this"})
    outcome = await b.outcome(work, declined=landing.declined, fault="keeps failing")
    assert (outcome.result, outcome.began) == ("unknown", None)
    assert [fact.actual for fact in outcome.facts] == ["worker a lacks this", "worker b keeps failing"]
    assert ((await a.outcome(work)).result, world.log) == ("unknown", [])


async def test_with_no_worker_left_a_started_action_is_in_doubt_and_a_draw_is_an_outage(world):
    gpu = world.worker("gpu", queues=("gpu",))
    gpu.ledger.save(Receipt("r", "pay", 1, "started", 1.0, owner="lost.1", starter="lost.1"))
    assert (await gpu.outcome(Lane(1, [Attempt("pay", 1, "act", Node(run=PAY))]))).result == "in_doubt"
    gpu.ledger.save(Receipt("r", "@proposer", 1, "started", 1.0, output='{"tokens": 9}', owner="lost.1"))
    draw = Attempt("@proposer", 1, "act", Node(), begun=True, errand=Draw("pay", {}, 1, None, 1, 1))
    sample = (await gpu.outcome(Lane(2, [draw]))).sample
    assert (sample.stop, sample.tokens, sample.flaw) == ("outage", 9, "no worker serves it")


async def test_a_full_or_draining_worker_starts_nothing(world):
    a, _ = world.worker("a"), world.worker("b")
    assert (await a.land(lane(PAY), slots=threading.Semaphore(0))).report is None
    a.member = replace(a.member, state="draining")
    assert (await a.land(lane(PAY))).report is None
    assert (world.log, a.ledger.receipt("r", "pay", 1)) == ([], None)


async def test_what_needs_a_sandboxs_files_goes_to_their_home_and_is_never_verified_without_them(world):
    a, b = world.worker("a"), world.worker("b")
    guard = Guard(True, False, 1, Sandbox(), 9, [], None, [], [], [], [], True, [], "")
    a.ledger.save(Receipt("r", "pay", 1, "finished", outcome="{}", output='"kept"', owner=a.id, starter=a.id))
    recheck = Lane(1, [Attempt("pay", 2, "recheck", Node(run=PAY), begun=True, guard=guard)])
    take_back = Lane(2, [Attempt("@proposer", 1, "act", Node(), begun=True, errand=TakeBack("pay", [("pay", 1)]))])
    assert [(await b.land(each)).worker for each in (recheck, take_back)] == [a.id] * 2
    a.renew(0)
    assert (await b.outcome(recheck)).result == "died"
    assert b.ledger.receipts("r", "pay")[0].output == '"kept"'
    assert a.id in (await b.outcome(take_back)).facts[0].expected
    a.ledger.save(Receipt("r", "pay", 3, "acted", 1.0, owner=a.id, starter=a.id))
    acted = Attempt("pay", 3, "act", Node(run=PAY), begun=True, guard=replace(guard, layer=3))
    assert (await b.outcome(Lane(3, [acted]))).result == "in_doubt"


def test_a_copy_is_not_the_workspace_and_not_the_home(tmp_path):
    (workspace := tmp_path / "workspace").mkdir()
    mark = mark_of(workspace, tag=True)
    assert (unseen(str(workspace), mark), mark_of(workspace, tag=True), list(workspace.iterdir())) == (None, mark, [])
    workspace.rename(tmp_path / "moved")
    assert "cannot see" in unseen(str(workspace), mark)
    shutil.copytree(tmp_path / "moved", workspace)
    assert "another folder" in unseen(str(workspace), mark)
    assert Home(tmp_path / "home").id != Home(shutil.copytree(tmp_path / "home", tmp_path / "copy")).id
