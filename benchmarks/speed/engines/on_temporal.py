"""Temporal alone, with an activity for each node, on replan's own server: the same binary and settings."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, contextmanager, suppress
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.speed.engines import Build, Setup
from benchmarks.speed.graphs import Graph
from replan.activities.home import Home
from replan.workflows.embedded.server import EmbeddedServer

QUEUE = "bench"
MOST_PENDING = 500
"""Temporal refuses a workflow's 2,001st pending activity."""


@workflow.defn
class GraphWorkflow:
    @workflow.run
    async def run(self, graph: Graph) -> None:
        pending, tasks = asyncio.Semaphore(MOST_PENDING), {}

        async def node(id: str, needs: list[str], seconds: float) -> None:
            for need in needs:
                await tasks[need]
            async with pending:
                timeout = timedelta(seconds=seconds + 30)
                await workflow.execute_activity("step", args=[id, seconds], start_to_close_timeout=timeout)

        for id, task in graph.items():
            tasks[id] = asyncio.create_task(node(id, **task))
        await asyncio.gather(*tasks.values())


@contextmanager
def engine(setup: Setup) -> Iterator[Build]:
    @activity.defn
    async def step(id: str, seconds: float) -> None:
        if setup.blocks:
            await asyncio.wrap_future(threads.submit(setup.work, id, seconds))
        else:
            setup.work(id, seconds)

    async def start() -> Client:
        server = await stack.enter_async_context(EmbeddedServer(Home(setup.folder / "home"), {}))
        worker = Worker(
            server.client,
            task_queue=QUEUE,
            workflows=[GraphWorkflow],
            activities=[step],
            workflow_runner=UnsandboxedWorkflowRunner(),
            debug_mode=True,
            max_concurrent_activities=MOST_PENDING,
            max_eager_activity_reservations_per_workflow_task=MOST_PENDING,
        )
        running = asyncio.create_task(worker.run())
        stack.push_async_callback(asyncio.wait_for, running, None)
        stack.push_async_callback(worker.shutdown)
        return server.client

    async def run(graph: Graph, id: str) -> None:
        once = WorkflowIDReusePolicy.REJECT_DUPLICATE
        with suppress(WorkflowAlreadyStartedError):
            await client.start_workflow(
                GraphWorkflow.run, graph, id=id, task_queue=QUEUE, id_reuse_policy=once, request_eager_start=True
            )
        await client.get_workflow_handle(id).result()

    stack = AsyncExitStack()
    with asyncio.Runner() as loop, ThreadPoolExecutor(setup.parallel) as threads:
        try:
            client = loop.run(start())
            yield lambda graph: lambda id: loop.run(run(graph, id))
        finally:
            loop.run(stack.aclose())
