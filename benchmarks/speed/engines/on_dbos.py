"""DBOS on SQLite.

steps   one step after another
gather  async steps, all started at once, for a fan-out
queue   a queue of workflows, for a fan-out
wait    async steps, each started when its needs are done; `DBOS.asyncio_wait` makes their order safe to replay
"""

import asyncio
import sqlite3
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from contextvars import copy_context

from dbos import DBOS, SetWorkflowID

from benchmarks.speed.engines import Build, Setup, Submit
from benchmarks.speed.graphs import Graph, sorter

POLL_SECONDS = 0.01


@contextmanager
def engine(setup: Setup) -> Iterator[Build]:
    file, threads = setup.folder / "dbos.db", ThreadPoolExecutor(setup.parallel)
    with closing(sqlite3.connect(file)) as database:
        database.execute("PRAGMA journal_mode=WAL")  # As the others have it. DBOS would keep the slower journal.
    DBOS(config={"name": "bench", "system_database_url": f"sqlite:///{file}", "log_level": "ERROR"})

    @DBOS.step()
    def step(id: str, seconds: float) -> None:
        setup.work(id, seconds)

    @DBOS.step()
    async def async_step(id: str, seconds: float) -> None:
        if setup.blocks:
            await asyncio.wrap_future(threads.submit(setup.work, id, seconds))
        else:
            setup.work(id, seconds)

    @DBOS.workflow()
    def steps(graph: Graph) -> None:
        for id, task in graph.items():
            step(id, task["seconds"])

    @DBOS.workflow()
    async def gather(graph: Graph) -> None:
        await asyncio.gather(*(async_step(id, task["seconds"]) for id, task in graph.items()))

    @DBOS.workflow()
    def queue(graph: Graph) -> None:
        for handle in [DBOS.enqueue_workflow("nodes", steps, {id: task}) for id, task in graph.items()]:
            handle.get_result(polling_interval_sec=POLL_SECONDS)

    @DBOS.workflow()
    async def wait(graph: Graph) -> None:
        (order := sorter(graph)).prepare()
        running = {}
        while order.is_active():
            running |= {asyncio.ensure_future(async_step(id, graph[id]["seconds"])): id for id in order.get_ready()}
            done, _ = await DBOS.asyncio_wait(list(running), return_when=asyncio.FIRST_COMPLETED)
            for task in [task for task in running if task in done]:
                task.result()
                order.done(running.pop(task))

    workflow = {"steps": steps, "gather": gather, "queue": queue, "wait": wait}[setup.way]

    def build(graph: Graph) -> Submit:
        def submit(id: str) -> None:
            if DBOS.get_workflow_status(id):  # The launch has recovered it.
                DBOS.retrieve_workflow(id).get_result(polling_interval_sec=POLL_SECONDS)
                return
            with SetWorkflowID(id):
                if asyncio.iscoroutine(result := workflow(graph)):
                    loop.run(result, context=copy_context())

        return submit

    with asyncio.Runner() as loop, threads:
        DBOS.launch()
        if setup.way == "queue":
            DBOS.register_queue("nodes", worker_concurrency=setup.parallel, polling_interval_sec=POLL_SECONDS)
        try:
            yield build
        finally:
            DBOS.destroy()
