"""The Temporal worker of one run. Each run has its own queue, so its nodes see its own command's environment."""

import asyncio
import resource
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, BinaryIO, TypeVar

from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from replan.activities.attempts.bench import Bench
from replan.activities.attempts.placement import Elsewhere, Place, Placement
from replan.activities.attempts.runner import Runner, WorkerLeft
from replan.planner import limits
from replan.planner.errors import EngineError
from replan.planner.run.messages import Entry, Lane, Report
from replan.workflows.routing import Landing, Trip
from replan.workflows.workflow import RunWorkflow

T = TypeVar("T")

MOST_ERRORS = 3
"""An activity that raises this often stops the worker. The run stays resumable."""
_HEARTBEAT = timedelta(seconds=0.7)
OPTIONS: dict[str, Any] = {
    # The workflow runs only the planner, whose purity import-linter holds, so it needs no sandbox.
    "workflow_runner": UnsandboxedWorkflowRunner(),
    # This lifts the SDK's limit of 2 s on a workflow task, which a state of 100,000 nodes needs.
    "debug_mode": True,
    # Otherwise the SDK makes one from the code of every loaded module.
    "build_id": "replan",
    "max_concurrent_activities": 4 * limits.PARALLEL,
    "max_eager_activity_reservations_per_workflow_task": 32,
    "sticky_queue_schedule_to_start_timeout": timedelta(seconds=1),
    "max_heartbeat_throttle_interval": _HEARTBEAT,
    "graceful_shutdown_timeout": timedelta(seconds=1),
}


def allow_many_files() -> None:
    """Each node under way holds a few descriptors, and the usual soft limits are 256 and 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 10 * limits.PARALLEL if hard == resource.RLIM_INFINITY else min(hard, 10 * limits.PARALLEL)
    if 0 < soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


@contextmanager
def heartbeats() -> Iterator[None]:
    async def beat() -> None:
        while True:
            await asyncio.sleep(_HEARTBEAT.total_seconds())
            activity.heartbeat()

    beating = asyncio.create_task(beat())
    try:
        yield
    finally:
        beating.cancel()


def try_again(cause: str, seconds: float = 0.5) -> ApplicationError:
    return ApplicationError(
        cause, category=ApplicationErrorCategory.BENIGN, next_retry_delay=timedelta(seconds=seconds)
    )


async def land(runner: Runner, trip: Trip, place: Place) -> Landing:
    """Run a lane here, or say where it should go."""
    me, placement = runner.bench.worker, Placement(runner.bench, place, trip.lane, trip.queue, trip.declined)
    try:
        return Landing(await runner.run(trip.lane, placement.gate), me)
    except Elsewhere as way:
        return Landing(None, way.worker, {me: way.declined} if me and way.declined else {})


class RunWorker:
    def __init__(self, client: Client, queue: str, bench: Bench, on_record: Callable[[], None]) -> None:
        allow_many_files()
        self.bench = bench
        self._runner = Runner(bench)
        self._on_record = on_record
        self._errors: Counter[str] = Counter()
        self._failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._open = asyncio.Event()
        activities: list[Callable[..., Any]] = [self._attempt, self._land, self._record]
        self._worker = Worker(client, task_queue=queue, workflows=[RunWorkflow], activities=activities, **OPTIONS)
        self._running = asyncio.create_task(self._worker.run())

    def open(self) -> None:
        """Let attempts start."""
        self._open.set()

    async def failure(self) -> None:
        """Raises when the worker cannot go on."""
        await asyncio.wait([self._failure, self._running], return_when=asyncio.FIRST_COMPLETED)
        error = (self._failure if self._failure.done() else self._running).exception()
        raise (error if isinstance(error, EngineError) else EngineError(f"the worker failed: {error!r}")) from error

    async def leave(self, grace: float, driver_lock: BinaryIO) -> None:
        """Stop. Commands run on; functions and requests, which would be lost, get `grace` seconds to finish."""
        self.bench.control.leave(grace)
        self._open.set()

        def release() -> None:
            self._runner.wait_until_idle(None)  # A function in a thread cannot be stopped, only outwaited.
            self.bench.close()
            driver_lock.close()

        (releasing := threading.Thread(target=release, daemon=True)).start()
        await asyncio.to_thread(releasing.join, grace + 0.5)
        with suppress(Exception):  # The server may be gone.
            await asyncio.wait_for(asyncio.shield(self._worker.shutdown()), 3)

    @activity.defn(name="attempt")
    async def _attempt(self, lane: Lane) -> Report:
        async def run() -> Report:
            await self._open.wait()
            return await self._runner.run(lane)

        return await self._guarded(run())

    @activity.defn(name="land")
    async def _land(self, trip: Trip) -> Landing:
        """A lane that shared workers have not picked up, or that is to be stopped or taken back."""

        async def run() -> Landing:
            await self._open.wait()
            return await land(self._runner, trip, Place())

        return await self._guarded(run())

    @activity.defn(name="record")
    async def _record(self, entries: list[Entry]) -> None:
        await self._guarded(asyncio.to_thread(self.bench.ledger.extend, self.bench.run, entries))
        self._on_record()

    async def _guarded(self, work: Awaitable[T]) -> T:
        """Heartbeat while the work goes on, and count its errors."""
        try:
            with heartbeats():
                return await work
        except Exception as error:
            if not isinstance(error, WorkerLeft):
                self._errors[id := activity.info().activity_id] += 1
                if self._errors[id] >= MOST_ERRORS and not self._failure.done():
                    self._failure.set_exception(error)
            raise try_again(self.bench.secrets.mask(f"{type(error).__name__}: {error}")) from None
