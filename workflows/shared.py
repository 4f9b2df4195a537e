"""`replan worker`: one process that works for every run of its pool, beside others that do the same."""

import asyncio
import os
import secrets
import socket
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from typing import Any, Literal

from loguru import logger
from temporalio import activity
from temporalio.client import Client
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from replan.activities.attempts.bench import Bench, Shared
from replan.activities.attempts.placement import Place
from replan.activities.attempts.runner import Runner, WorkerLeft
from replan.activities.home import lock
from replan.activities.ledger import restores, tables
from replan.activities.ledger.context import Context
from replan.activities.ledger.roster import BEAT_SECONDS, Member, Roster
from replan.activities.ledger.store import Ledger
from replan.planner.errors import EngineError, ReplanError
from replan.planner.run.messages import Attempt, Entry
from replan.workflows import search, telemetry
from replan.workflows.connection import open_client
from replan.workflows.embedded.server import EmbeddedServer
from replan.workflows.payloads import pool_converter, run_of
from replan.workflows.routing import Landing, Trip, lanes_queue, own_queue, runs_queue
from replan.workflows.settings import pool_of
from replan.workflows.worker import MOST_ERRORS, OPTIONS, allow_many_files, heartbeats, land, try_again
from replan.workflows.workflow import RunWorkflow

_IDLE_SECONDS = 5.0
"""How long a run stays open, with its function hosts and tool servers, after its last lane here."""
_CACHED_WORKFLOWS = 256
_PATIENCE_SECONDS = 600.0
"""With the database. A function's result is in memory only until its receipt is written."""


@dataclass(frozen=True)
class Terms:
    queues: tuple[str, ...]
    slots: int
    grace: float
    lease: float
    metrics: str | None = None


@dataclass(frozen=True)
class Duties:
    """What a worker needs from the layers above it."""

    lack: Callable[[Context, Attempt], str | None]
    wording: Callable[[str, str], tuple[str, str, str]]
    on_entry: Callable[[str, Entry], None]


@dataclass(eq=False)
class _OpenRun:
    runner: Runner
    lanes: int = 0
    used: float = field(default_factory=time.monotonic)
    errors: Counter[int] = field(default_factory=Counter)
    faults: dict[int, str] = field(default_factory=dict)
    """Both by lane."""
    is_vouched: bool = False
    """It is known not to be a copy that could repeat the original's effects."""

    def is_idle(self) -> bool:
        return not self.lanes and self.runner.wait_until_idle(0)


class SharedWorker:
    def __init__(self, ledger: Ledger, terms: Terms, duties: Duties) -> None:
        self.pool = pool_of(ledger)
        id = f"{ledger.home.id}.{secrets.token_hex(4)}"
        self.member = Member(id, f"{os.getpid()}@{socket.gethostname()}", terms.queues)
        self._ledger, self._terms, self._duties = ledger, terms, duties
        self._roster, self._shared = Roster(ledger, self.pool), Shared(id)
        self._slots = threading.Semaphore(terms.slots)
        self._runs: dict[str, _OpenRun] = {}
        self._changed = threading.Event()
        self._lapsed = False
        self._runtime = telemetry.worker_runtime(terms.metrics)
        meter = self._runtime.metric_meter
        self._events = meter.create_counter("replan_events", "Entries written to runs' histories, by kind")
        self._open_runs = meter.create_gauge("replan_open_runs", "Runs that this worker holds open")
        self._under_way = meter.create_gauge("replan_attempts_under_way", "Attempts that this worker is on")

    async def serve(self, stop: asyncio.Event, on_ready: Callable[[], None]) -> None:
        """Until `stop` is set and the grace period is over, or nothing is left to wait for."""
        allow_many_files()
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(32))
        options = {"data_converter": pool_converter(self._ledger, self.pool), "runtime": self._runtime}
        async with open_client(self._ledger.home, options) as (client, server):
            if not server:
                await search.register(client)
            with lock(self._ledger.home.worker_lock(self.member.id)) as self._alive:
                self._roster.tidy()
                self._ledger.patience = _PATIENCE_SECONDS
                try:
                    await self._work(client, server, stop, on_ready)
                finally:
                    self._shared.keepers.close()
                    self._shared.hosts.close()

    async def _work(
        self, client: Client, server: EmbeddedServer | None, stop: asyncio.Event, on_ready: Callable[[], None]
    ) -> None:
        own, common = self._temporal_workers(client)
        self._shared.keepers.warm()
        self._roster.renew(self.member, self._terms.lease)
        (beating := threading.Thread(target=self._beat, name="replan lease", daemon=True)).start()
        tasks = [asyncio.create_task(each.run()) for each in (own, *common)]
        tasks += [asyncio.create_task(self._keep_house(server)), stopped := asyncio.create_task(_set(stop))]
        on_ready()
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        self._become("draining")
        leaving = [asyncio.create_task(each.shutdown()) for each in common]
        await self._until_idle(self._terms.grace)  # Its own queue stays open, for the lanes that come to look.
        for each in self._runs.values():
            each.runner.bench.control.leave(0)
        self._ledger.patience = 0
        await self._until_idle(3)
        await asyncio.wait([*leaving, asyncio.create_task(own.shutdown())], timeout=5)
        for task in tasks:
            task.cancel()
        for each in list(self._runs.values()):
            await asyncio.to_thread(each.runner.bench.close)
        self._become("gone")
        await asyncio.to_thread(beating.join, 3)
        if stopped not in done:
            raise EngineError(f"the worker failed: {done.pop().exception()!r}")

    def _temporal_workers(self, client: Client) -> tuple[Worker, list[Worker]]:
        def worker(queue: str, **more: Any) -> Worker:
            options: dict[str, Any] = OPTIONS | {"activities": [self._land], "identity": self.member.name}
            options |= {"activity_task_poller_behavior": PollerBehaviorSimpleMaximum(2)}
            return Worker(client, task_queue=queue, **(options | more))

        grace, activities = timedelta(seconds=self._terms.grace + 3), [self._land, self._record]
        limited: dict[str, Any] = {"max_concurrent_activities": self._terms.slots, "graceful_shutdown_timeout": grace}
        runs: dict[str, Any] = {
            "workflows": [RunWorkflow],
            "activities": activities,
            "max_cached_workflows": _CACHED_WORKFLOWS,
        }
        return worker(own_queue(self.pool, self.member.id)), [
            worker(runs_queue(self.pool), **runs),
            *(worker(lanes_queue(self.pool, queue), **limited) for queue in self._terms.queues),
        ]

    def _become(self, state: Literal["draining", "gone"]) -> None:
        self.member = replace(self.member, state=state)
        self._changed.set()

    def _beat(self) -> None:
        """On a thread of its own, so that a busy event loop does not cost the lease."""
        last, member = time.time(), self.member
        while member.state != "gone":
            self._changed.wait(BEAT_SECONDS)
            self._changed.clear()
            try:
                self._roster.renew(member := self.member, self._terms.lease)
            except EngineError as error:
                logger.warning("the lease could not be renewed: {}", error)
                continue
            if (silence := time.time() - last) > self._terms.lease:
                logger.warning("silent for {:.0f} s, so other workers may have taken its attempts over", silence)
                self._lapsed = True
            last = time.time()

    async def _until_idle(self, seconds: float) -> None:
        ends = time.monotonic() + seconds
        while time.monotonic() < ends and not all(each.is_idle() for each in self._runs.values()):
            await asyncio.sleep(0.05)

    async def _keep_house(self, server: EmbeddedServer | None) -> None:
        while True:
            await asyncio.sleep(0.5)
            if server:
                await server.keep_up()
            for workflow, each in list(self._runs.items()):
                if not each.is_idle():
                    each.used = time.monotonic()
                elif time.monotonic() - each.used > _IDLE_SECONDS:
                    del self._runs[workflow]
                    await asyncio.to_thread(each.runner.bench.close)
            self._open_runs.set(len(self._runs))
            self._under_way.set(sum(len(each.runner.under_way()) for each in self._runs.values()))
            if self._lapsed:
                with suppress(EngineError):
                    await asyncio.to_thread(self._end_superseded, [each.runner for each in self._runs.values()])
                    self._lapsed = False

    def _end_superseded(self, runners: list[Runner]) -> None:
        """A command that is run again must not go on over its successor's work. Any other is not cut off half way."""
        for runner in runners:
            for attempt in runner.under_way():
                receipt = self._ledger.receipt(runner.bench.run, attempt.node, attempt.number)
                if receipt and receipt.outcome and attempt.spec.effect == "idempotent":
                    runner.bench.control.dismiss(attempt.node, attempt.number)

    async def _run(self) -> tables.Run:
        return await asyncio.to_thread(run_of, self._ledger, self.pool, activity.info().workflow_id or "")

    @asynccontextmanager
    async def _opened(self) -> AsyncIterator[_OpenRun]:
        if (workflow := activity.info().workflow_id or "") not in self._runs:
            run = await self._run()
            if workflow not in self._runs:  # Another lane may have opened it meanwhile.
                wording = partial(self._duties.wording, run.id)
                self._runs[workflow] = _OpenRun(
                    Runner(Bench(self._ledger, run, self._alive, {}, wording, self._shared))
                )
        opened = self._runs[workflow]
        opened.lanes += 1
        try:
            yield opened
        finally:
            opened.lanes, opened.used = opened.lanes - 1, time.monotonic()

    def _lack(self, bench: Bench, attempt: Attempt) -> str | None:
        try:
            if not bench.folder.path.is_dir():
                self._ledger.make_folder(bench.key)
        except (OSError, ReplanError) as error:
            return f"cannot write to its home: {error}"
        return self._duties.lack(bench.context, attempt)

    @activity.defn(name="land")
    async def _land(self, trip: Trip) -> Landing:
        with heartbeats():
            async with self._opened() as opened:
                bench, lane = opened.runner.bench, trip.lane
                log = logger.bind(run=bench.run, node=lane.attempts[0].node)
                telemetry.describe_span(run=bench.run, nodes=[each.node for each in lane.attempts])
                if not (opened.is_vouched or lane.stop or lane.attempts[0].errand):
                    if doubt := await asyncio.to_thread(restores.doubt, self._ledger, bench.run):
                        log.warning("{}", doubt)
                        raise try_again(doubt, _IDLE_SECONDS)
                    opened.is_vouched = True
                place = Place(lambda: self.member, self._slots, partial(self._lack, bench), opened.faults.get(lane.id))
                try:
                    landing = await land(opened.runner, trip, place)
                except WorkerLeft:
                    raise try_again("the worker left, or was fenced") from None
                except Exception as error:
                    cause = bench.secrets.mask(f"{type(error).__name__}: {error}")
                    log.error("{}: {}", bench.run, cause)
                    opened.errors[lane.id] += 1
                    if opened.errors[lane.id] >= MOST_ERRORS or activity.info().attempt >= 2 * MOST_ERRORS:
                        opened.faults[lane.id] = f"keeps failing: {cause[:500]}"
                    raise try_again(cause, 1) from None
        for why in landing.declined.values():
            log.warning("{}: {}", bench.run, why)
        return landing

    @activity.defn(name="record")
    async def _record(self, entries: list[Entry]) -> None:
        with heartbeats():
            run = await self._run()
            await asyncio.to_thread(self._ledger.extend, run.id, entries)
        for kind, count in Counter(entry.kind for entry in entries).items():
            self._events.add(count, {"kind": kind})
        for entry in entries:
            self._duties.on_entry(run.id, entry)


async def _set(event: asyncio.Event) -> None:
    await event.wait()
