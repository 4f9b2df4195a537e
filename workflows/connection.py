"""Talking to Temporal about one run: the embedded server, or the one that Temporal's own settings name."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from typing import Any, TypeVar

from temporalio.api.enums.v1 import EventType, WorkflowTaskFailedCause
from temporalio.api.failure.v1 import Failure
from temporalio.client import (
    Client,
    WorkflowExecutionStatus,
    WorkflowUpdateFailedError,
    WorkflowUpdateRPCTimeoutOrCancelledError,
)
from temporalio.common import TypedSearchAttributes, WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from replan.activities.home import Home
from replan.activities.ledger import tables
from replan.activities.ledger.context import Context
from replan.activities.ledger.store import Ledger
from replan.planner.errors import BadInput, EngineError, RunLost
from replan.planner.plan.model import Plan
from replan.planner.run.messages import Answer, Submission
from replan.workflows import settings, telemetry
from replan.workflows.embedded import launch
from replan.workflows.embedded.server import EmbeddedServer
from replan.workflows.payloads import converter, workflow_id

T = TypeVar("T")

_RPC = timedelta(seconds=10)
_PASSING = (
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.UNKNOWN,
    RPCStatusCode.RESOURCE_EXHAUSTED,  # Over ten updates are in flight, or the workflow is about to continue as new.
)
_RACES = (
    WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_UNHANDLED_COMMAND,
    WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_FORCE_CLOSE_COMMAND,
    WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_RESET_STICKY_TASK_QUEUE,
    WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_RESET_WORKFLOW,
)
"""Causes that are no fault of the workflow's. Temporal's own retry mends them."""
_LOST = (WorkflowExecutionStatus.TERMINATED, WorkflowExecutionStatus.FAILED)
_MOST_MISSES = 30


class Connection:
    def __init__(self, client: Client, run: tables.Run, server: EmbeddedServer | None) -> None:
        self.client = client
        self.queue = workflow_id(run)
        self._run = run
        self._server = server
        self._handle = client.get_workflow_handle(self.queue)

    async def start(self, plan: Plan) -> None:
        """Start the workflow, unless it has been started."""
        from replan.planner.run.state import RULES
        from replan.workflows import search  # An agent's `submit` is quicker for not importing these.
        from replan.workflows.routing import Routed, runs_queue
        from replan.workflows.workflow import RunWorkflow, task_timeout

        context = Context.of(self._run)
        state = Routed(
            plan, context.proposer is not None, rules=RULES, pool=context.pool or "", on_workers=context.on_workers
        )

        async def start(attributes: TypedSearchAttributes | None) -> None:
            state.searchable = attributes is not None
            with suppress(WorkflowAlreadyStartedError):
                await self.client.start_workflow(
                    RunWorkflow.run,
                    state,
                    id=self.queue,
                    task_queue=runs_queue(state.pool) if state.on_workers else self.queue,
                    id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                    task_timeout=task_timeout(len(plan.nodes)),
                    static_summary=plan.goal.encode()[:190].decode(errors="ignore") or None,
                    search_attributes=attributes,
                    request_eager_start=not state.on_workers,
                )

        await (search.starting(self.client, self._run.id, start) if launch.is_looked_at() else start(None))

    async def answer(self, answer: Answer) -> int:
        return await self._update("answer", answer)

    async def submit(self, submission: Submission) -> None:
        await self._update("submit", submission)

    async def _update(self, name: str, event: Answer | Submission) -> int:
        id = uuid.uuid4().hex  # Temporal applies an update with this id once, however often it is sent.
        try:
            return int(await self._ask(lambda: self._handle.execute_update(name, event, id=id)))
        except WorkflowUpdateFailedError as error:
            if getattr(error.cause, "type", None) == "Again":
                return await self._update(name, event)
            raise BadInput(getattr(error.cause, "message", str(error.cause))) from None

    async def position(self) -> int:
        return int(await self._ask(lambda: self._handle.query("position", rpc_timeout=_RPC)))

    async def settled(self) -> None:
        """Give the workflow a moment to come to rest. A task that a worker leaves behind delays the next worker."""
        with suppress(RPCError, TimeoutError):
            async with asyncio.timeout(1):
                while True:
                    found = (await self._handle.describe()).raw_description
                    writing = any(each.activity_type.name == "record" for each in found.pending_activities)
                    if not writing and not found.HasField("pending_workflow_task"):
                        return
                    await asyncio.sleep(0.002)

    async def watch(self) -> None:
        """Keep the server up. Raises if the workflow is closed, or fails in a way that would be retried for ever."""
        inherited: int | None = None  # Tries that failed under an earlier worker say nothing of this one.
        while True:
            await asyncio.sleep(1)
            if self._server:
                await self._server.keep_up()
            try:
                found = await self._handle.describe(rpc_timeout=timedelta(seconds=1))
            except RPCError:
                continue
            if found.status in _LOST and not await self._is_open():
                raise RunLost(f"the workflow of run {self._run.id} was {found.status.name.lower()} in Temporal")
            tries = found.raw_description.pending_workflow_task.attempt
            inherited = tries if inherited is None else min(inherited, tries)
            if tries > max(2, inherited + 1) and (failure := await self._task_failure()):
                cause = await self.client.data_converter.decode_failure(failure)
                raise EngineError(f"the workflow keeps failing: {cause}")

    async def _task_failure(self) -> Failure | None:
        failure = None
        async for event in self._handle.fetch_history_events():
            if event.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_FAILED:
                failed = event.workflow_task_failed_event_attributes
                failure = None if failed.cause in _RACES else failed.failure
            elif event.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED:
                failure = None
        return failure

    async def terminate(self) -> None:
        with suppress(RPCError):
            await self._handle.terminate(reason="it was cancelled, and could not be ended in good order")

    async def recorded(self) -> int:
        """How much of the history has been written to the ledger. Raises RunLost if there is no such workflow."""
        return int(await (await self._ask(self._handle.describe)).memo_value("recorded", 0) or 0)

    async def _is_open(self) -> bool:
        """A takeover may close one execution of the workflow, and open the next in the same moment."""
        with suppress(RPCError):
            return (await self._handle.describe(rpc_timeout=_RPC)).status == WorkflowExecutionStatus.RUNNING
        return False

    async def _ask(self, request: Callable[[], Awaitable[T]]) -> T:
        for _ in range(_MOST_MISSES):
            try:
                return await request()
            except WorkflowUpdateRPCTimeoutOrCancelledError:
                if (task := asyncio.current_task()) and task.cancelling():
                    raise asyncio.CancelledError from None
            except RPCError as error:
                if error.status == RPCStatusCode.NOT_FOUND and not await self._is_open():
                    hint = "is TEMPORAL_ADDRESS what it was when the run started?"
                    raise RunLost(f"Temporal has no open workflow for run {self._run.id}; {hint}") from None
                if error.status not in (*_PASSING, RPCStatusCode.NOT_FOUND):
                    raise
            await asyncio.sleep(0.5)
        raise EngineError("Temporal does not answer")


@asynccontextmanager
async def open_client(home: Home, options: dict[str, Any]) -> AsyncIterator[tuple[Client, EmbeddedServer | None]]:
    options = {"runtime": telemetry.quiet_runtime(), "interceptors": telemetry.tracing(), **options}
    try:
        if named := settings.temporal():
            try:
                client = await Client.connect(**(options | named))
            except RuntimeError as error:
                raise EngineError(f"cannot connect to Temporal: {error}") from None
            yield client, None
        else:
            async with EmbeddedServer(home, options) as server:
                yield server.client, server
    except RPCError as error:
        raise EngineError(f"Temporal answered: {error.message}") from error


@asynccontextmanager
async def connect(ledger: Ledger, run: tables.Run) -> AsyncIterator[Connection]:
    async with open_client(ledger.home, {"data_converter": converter(ledger, run)}) as (client, server):
        yield Connection(client, run, server)
