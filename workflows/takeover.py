"""Taking a run over from a worker that is known to be gone, without waiting for Temporal's time-outs to say so.

All of this only saves time. Where a server refuses it, the time-outs do the same a few seconds later.
"""

import asyncio
import uuid
from contextlib import suppress

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import EventType, PendingActivityState, PendingWorkflowTaskState
from temporalio.api.workflow.v1 import PendingActivityInfo
from temporalio.api.workflowservice.v1 import (
    GetWorkflowExecutionHistoryReverseRequest,
    ResetStickyTaskQueueRequest,
    ResetWorkflowExecutionRequest,
)
from temporalio.client import Client
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError

_WHY = "its worker is gone"


async def take_over(client: Client, workflow: str) -> None:
    """Call it before the new worker polls, so that whatever is under way is surely the old one's."""
    with suppress(RPCError):
        found = (await client.get_workflow_handle(workflow).describe()).raw_description
        execution = found.workflow_execution_info.execution
        in_a_task = found.pending_workflow_task.state == PendingWorkflowTaskState.PENDING_WORKFLOW_TASK_STATE_STARTED
        if in_a_task and await _reset(client, execution):
            return
        request = ResetStickyTaskQueueRequest(namespace=client.namespace, execution=execution)
        await client.workflow_service.reset_sticky_task_queue(request)
        await asyncio.gather(*(_give_back(client, workflow, each) for each in found.pending_activities))


async def _reset(client: Client, execution: WorkflowExecution) -> bool:
    """Only a reset ends a workflow task that was cut off. Made at that very task, it undoes nothing.

    The history is kept whole, and Temporal sends every pending activity again.
    """
    service, namespace = client.workflow_service, client.namespace
    newest = GetWorkflowExecutionHistoryReverseRequest(namespace=namespace, execution=execution, maximum_page_size=1)
    last = (await service.get_workflow_execution_history_reverse(newest)).history.events[0]
    if last.event_type != EventType.EVENT_TYPE_WORKFLOW_TASK_STARTED:
        return False  # A second try at a task, or one for an update, is not in the history yet.
    await service.reset_workflow_execution(
        ResetWorkflowExecutionRequest(
            namespace=namespace,
            workflow_execution=execution,
            workflow_task_finish_event_id=last.event_id,
            reason=_WHY,
            request_id=str(uuid.uuid4()),
        )
    )
    return True


async def _give_back(client: Client, workflow: str, activity: PendingActivityInfo) -> None:
    """Failing it has it sent again at once. A lane that has landed is with a shared worker, which may be well."""
    if activity.state == PendingActivityState.PENDING_ACTIVITY_STATE_STARTED and activity.activity_type.name != "land":
        handle = client.get_async_activity_handle(workflow_id=workflow, run_id=None, activity_id=activity.activity_id)
        with suppress(RPCError):
            await handle.fail(ApplicationError(_WHY, category=ApplicationErrorCategory.BENIGN))
