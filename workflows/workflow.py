"""The workflow of a run. It turns commands into activities and timers, and what comes back into events."""

import asyncio
import math
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError
from temporalio.exceptions import TimeoutError as TimedOut

from replan.planner.engine.machine import Machine
from replan.planner.errors import BadInput
from replan.planner.run.messages import (
    Answer,
    Command,
    Entry,
    Event,
    Lane,
    Record,
    Report,
    Sleep,
    Submission,
    TakeBack,
    Woke,
)
from replan.workflows import search
from replan.workflows.routing import Landing, Routed, Trip, lanes_queue, own_queue

HISTORY_EVENTS = 2000
"""Continue as new after this many, so that a replay fits well inside a task. A large plan waits for more."""
MOST_UPDATES = 1500
"""Temporal allows a workflow 2,000, refused ones included."""
_ENTRIES_PER_WRITE = 20_000
_LULL = timedelta(milliseconds=100)
_GATHER = timedelta(milliseconds=150)

# An activity here is retried when its worker dies, and receipts make that safe however often it happens.
# What bounds the retries of one that raises is its worker, which stops and leaves the run resumable.
# A shared worker stays, and sends the lane on to another worker or to a person.
_UNTIL_DONE: dict[str, Any] = {
    "start_to_close_timeout": timedelta(days=3650),
    "heartbeat_timeout": timedelta(seconds=2.5),
    "retry_policy": RetryPolicy(initial_interval=timedelta(milliseconds=50), backoff_coefficient=1),
}
_SHARED = _UNTIL_DONE | {
    "heartbeat_timeout": timedelta(seconds=5),
    "retry_policy": RetryPolicy(initial_interval=timedelta(milliseconds=50), maximum_interval=timedelta(seconds=10)),
}
_PICK_UP_SECONDS, _LONGEST_PICK_UP_SECONDS = 3, 60
"""How long a lane lies on a task queue before a worker of the run looks into why."""


def task_timeout(nodes: int) -> timedelta:
    """Short, since a dead shared worker's task is waited out, yet long enough to load a state of this size."""
    return timedelta(seconds=min(120, 4 + nodes // 2500))


@workflow.defn(name="replan")
class RunWorkflow:
    @workflow.init
    def __init__(self, state: Routed) -> None:
        self._state, self._machine = state, Machine(state)
        self._options = _SHARED if state.on_workers else _UNTIL_DONE
        self._last_seen: dict[tuple[str, int], str] = {}
        """The worker that has each attempt that was reported as running."""
        self._size = max(len(state.plan.nodes), len(state.nodes))
        self._reports: list[Report] = []
        self._unwritten: list[Entry] = []
        self._writing, self._recorded = False, state.seq
        self._updates = 0
        self._rolling_over = self._has_left = False
        self._tasks: set[asyncio.Task[None]] = set()
        self._fault: BaseException | None = None
        self._first_commands = self._machine.start(workflow.info().workflow_start_time.timestamp())

    @workflow.run
    async def run(self, state: Routed) -> str:
        self._perform(self._first_commands)
        while True:
            try:
                await self._until_done_here()
            except asyncio.CancelledError:
                self._handle(Answer(None, "abort", "Temporal", "the workflow was cancelled"))
                continue
            if self._fault:
                raise self._fault
            if state.ended:
                return state.status
            # Slow lanes are left behind. The next workflow sends them again, and finds their attempts.
            self._has_left = True  # The next workflow may be given this very object.
            workflow.continue_as_new(state, task_timeout=task_timeout(self._size))

    async def _until_done_here(self) -> None:
        state = self._machine.state
        await workflow.wait_condition(lambda: bool(self._fault) or state.ended or self._rolling_over)
        # A lane that comes back during the last task makes Temporal refuse that task, so wait for a lull.
        out = math.inf
        while 0 < len(self._tasks) < out and not (self._fault or state.ended):
            out = len(self._tasks)
            await workflow.sleep(_LULL)
        await workflow.wait_condition(lambda: bool(self._fault) or not self._writing)

    @workflow.update(name="answer")
    def answer(self, answer: Answer) -> int:
        return self._apply(answer)

    @workflow.update(name="submit")
    def submit(self, submission: Submission) -> int:
        return self._apply(submission)

    def _apply(self, event: Answer | Submission) -> int:
        """Gives the length that the history has with it."""
        if self._has_left:
            raise ApplicationError("the workflow is continuing as new", type="Again")
        self._perform(self._first_commands)
        self._updates += 1
        self._rolling_over |= self._updates > MOST_UPDATES
        try:
            self._handle(event)
        except BadInput as refusal:
            raise ApplicationError(str(refusal), type="BadInput") from None
        return self.position()

    @workflow.query(name="position")
    def position(self) -> int:
        return self._machine.state.seq

    def _handle(self, event: Event) -> None:
        if self._has_left:
            return
        commands = self._machine.handle(event, workflow.time())
        self._weigh_history()
        self._perform(commands)

    def _weigh_history(self) -> None:
        info = workflow.info()
        too_long = info.get_current_history_length() > min(5 * HISTORY_EVENTS, max(HISTORY_EVENTS, self._size // 10))
        self._rolling_over |= too_long or info.get_current_history_size() > 16 << 20

    def _perform(self, commands: list[Command]) -> None:
        for command in commands:
            match command:
                case Record(entries):
                    self._unwritten += entries
                case Lane() if not self._rolling_over:
                    self._spawn(self._run_lane(command))
                case Sleep() if not self._rolling_over:
                    self._spawn(self._sleep(command))
        commands.clear()
        if self._state.searchable:
            search.publish(self._state)
        if self._unwritten and not self._writing:
            self._writing = True
            self._spawn(self._write())

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        def done(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            self._fault = self._fault or (None if task.cancelled() else task.exception())

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(done)

    async def _run_lane(self, lane: Lane) -> None:
        first, more = lane.attempts[0], len(lane.attempts) - 1
        summary = first.node + (f" and {more} more" if more else f": {first.spec.goal}".rstrip(": "))
        summary = summary.encode()[:190].decode(errors="ignore")
        state, queue = self._state, self._state.queue_of(first)
        state.roamed |= queue is not None
        lane.recorded = self._recorded
        report: Report | None
        if state.roamed and isinstance(first.errand, TakeBack) and first.errand.commits:
            report = await self._take_back(lane, first.errand, queue, summary)
        elif queue:
            report = await self._travel(Trip(lane, queue), summary)
        else:
            report = await workflow.execute_activity(
                "attempt", lane, result_type=Report, summary=summary, **_UNTIL_DONE
            )
        if report is None:
            return
        self._size = max(self._size, len(self._machine.state.nodes) + sum(o.items for o in report.outcomes))
        if task_timeout(self._size) > 2 * workflow.info().task_timeout:
            self._rolling_over = True  # A wide for_each: take it up in a workflow with time for it.
        elif state.rules > 2:
            await self._handle_together(report)
        else:
            self._handle(report)

    async def _handle_together(self, report: Report) -> None:
        """Lanes that come back in one workflow task free their slots at once, so the next ones are filled better."""
        self._reports.append(report)
        await asyncio.sleep(0)
        if reports := self._reports:
            self._reports = []
            self._handle(reports)

    async def _travel(self, trip: Trip, summary: str) -> Report | None:
        """Send a lane on until a worker reports on it. None if that is no longer this workflow's to do."""
        lane, pool, patience = trip.lane, self._state.pool, _PICK_UP_SECONDS
        # The run's own task queue has no slots, so what lands there is always looked at.
        anyone = workflow.info().task_queue
        usual = anyone if trip.queue is None or lane.stop or lane.dismissed else lanes_queue(pool, trip.queue)
        worker = self._last_seen.pop((lane.attempts[0].node, lane.attempts[0].number), None)
        target = own_queue(pool, worker) if worker else usual
        while lane.id in self._state.lanes and not self._rolling_over:
            seconds = None if target == anyone else patience if target == usual else _PICK_UP_SECONDS
            options = self._options | {"schedule_to_start_timeout": seconds and timedelta(seconds=seconds)}
            try:
                landing: Landing = await workflow.execute_activity(
                    "land", trip, result_type=Landing, summary=summary, task_queue=target, **options
                )
            except ActivityError as error:
                if not isinstance(error.cause, TimedOut):
                    raise
                patience = min(_LONGEST_PICK_UP_SECONDS, 2 * patience) if target == usual else patience
                target = anyone
            else:
                if report := landing.report:
                    if report.running and landing.worker and lane.id in self._state.lanes:
                        running = lane.attempts[len(report.outcomes)]
                        self._last_seen[running.node, running.number] = landing.worker
                    return report
                trip.declined |= landing.declined
                target = own_queue(pool, landing.worker) if landing.worker else usual
            self._weigh_history()
        return None

    async def _take_back(self, lane: Lane, errand: TakeBack, queue: str | None, summary: str) -> Report | None:
        """Each commit's backups are in the home that made it, so each travels alone, with a receipt of its own."""
        whole, outcomes = lane.attempts[0], []
        for index, commit in enumerate(errand.commits):
            part = replace(whole, node=f"{whole.node}/{index}", errand=replace(errand, commits=[commit]))
            report = await self._travel(Trip(replace(lane, attempts=[part]), queue), summary)
            if not report or not report.outcomes or report.outcomes[0].result == "cancelled":
                return report
            outcomes += report.outcomes
        return Report(lane.id, [replace(outcomes[-1], facts=[fact for each in outcomes for fact in each.facts])])

    async def _sleep(self, sleep: Sleep) -> None:
        await workflow.sleep(max(0.001, sleep.until - workflow.time()), summary=f"retry {sleep.node}"[:100])
        self._handle(Woke(sleep.node))

    def _must_write(self) -> bool:
        state = self._machine.state
        if any(entry.kind == "item" and "submission" in entry.data for entry in self._unwritten[-8:]):
            return True  # An agent is waiting for its verdict.
        return state.status != "running" or self._rolling_over or len(self._unwritten) >= _ENTRIES_PER_WRITE

    async def _write(self) -> None:
        # Never a local activity: that could write entries of a workflow task that is then not committed.
        while self._unwritten:
            with suppress(TimeoutError):  # While nodes run, gather entries, and keep out of the way of their starts.
                await workflow.wait_condition(self._must_write, timeout=_GATHER, timeout_summary="gather history")
            batch = self._unwritten[:_ENTRIES_PER_WRITE]
            del self._unwritten[:_ENTRIES_PER_WRITE]
            await workflow.execute_activity("record", batch, **self._options)
            self._recorded = batch[-1].seq
            if self._state.rules > 2 and not (self._state.ended or self._unwritten):
                workflow.upsert_memo({"recorded": self._recorded})  # It may go idle, and send no lane that says so.
        self._writing = False
