"""Driving a run until it ends or needs a person.

Unless shared workers have the run, one process at a time is its worker: the one that holds its driver lock.
Any other follows the ledger, and takes over when the lock comes free.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import BinaryIO

from loguru import logger

from replan.activities.attempts.bench import Bench
from replan.activities.home import try_lock
from replan.activities.ledger import restores
from replan.activities.processes.calls import Functions
from replan.client import handover
from replan.client.answers import refuse_if_wrong
from replan.client.fitness import needs_its_program, obstacle
from replan.client.lineage import require_no_successor
from replan.client.telling import log_entry
from replan.client.versions import take_stock
from replan.planner.errors import BadInput, RunLost
from replan.planner.plan.model import Plan
from replan.planner.run.messages import Answer, Entry
from replan.views.briefing import notice
from replan.views.status import RunView
from replan.views.words import Teller
from replan.workflows.connection import Connection, connect
from replan.workflows.takeover import take_over
from replan.workflows.worker import RunWorker

INTERRUPT_GRACE = 2.0
"""On Ctrl-C, how long functions and requests under way may take to finish."""
_POLL_SECONDS = 0.1
_ROLL_CALL_SECONDS = 5


class _Mode(Enum):
    """What this process is there for."""

    WORK = auto()
    """It carries out attempts whenever it has the driver lock."""
    FOLLOW = auto()
    """It starts no attempt, and stays for as long as others have the run."""
    DELIVER = auto()
    """It starts no attempt, and leaves once the run has started and has the answer."""


async def drive(
    view: RunView,
    *,
    answer: Answer | None = None,
    functions: Functions | None = None,
    wait: bool | float = False,
    answer_only: bool = False,
    on_change: Callable[[], None] = lambda: None,
) -> None:
    """Bring the view's run to its end, or to where it waits. With `answer_only`, stop once the answer is in.

    `wait` is whether to stay while it waits, or for how many seconds without news.
    """
    view.catch_up()
    if answer:
        refuse_if_wrong(view, answer)
    if view.ended:
        if answer:
            raise _too_late(view)
        return
    starts_nothing = answer.choice == "abort" if answer else view.stopping or view.status == "waiting"
    if not starts_nothing:
        require_no_successor(view.ledger, view.run)
    mode = _mode(view, answer, bool(functions), answer_only)
    async with connect(view.ledger, view.run) as connection:
        try:
            await _Driver(view, connection, mode, functions or {}, on_change).run(answer, wait)
        except RunLost:
            view.catch_up()
            if answer and answer.choice == "abort" and not view.ended:
                await connection.terminate()
                _write_off(view, answer)
            elif not view.ended:
                raise
            elif answer:
                raise _too_late(view) from None


def _mode(view: RunView, answer: Answer | None, has_functions: bool, answer_only: bool) -> _Mode:
    """Raises BadInput if this process can do nothing for the run."""
    context, aborting = view.context, bool(answer and answer.choice == "abort")
    only_stops = aborting and answer is not None and not answer.undo
    if not only_stops and (doubt := restores.doubt(view.ledger, view.run.id)):
        raise BadInput(doubt)
    if context.on_workers:
        handover.require_workers(view.ledger, view.run)
        return _Mode.DELIVER if answer_only and not only_stops else _Mode.FOLLOW
    if not view.ledger.home.run(view.run.key).is_of_a_driver():
        raise BadInput(f"run {view.run.id} was started with another REPLAN_HOME, which holds its files")
    if only_stops:
        return _Mode.WORK
    if not Path(context.workspace).is_dir():
        raise BadInput(f"the workspace of run {view.run.id}, {context.workspace}, is gone")
    lack = obstacle(context, has_functions, ending=aborting or view.stopping)
    # An answer needs no more than this command has. A program's run goes on when the program is run again.
    if lack and not (answer and (view.is_driven() or answer_only or (needs_its_program(context) and not aborting))):
        raise BadInput(f"run {view.run.id} {lack}")
    return _Mode.DELIVER if answer_only else _Mode.FOLLOW if lack else _Mode.WORK


def _too_late(view: RunView) -> BadInput:
    return BadInput(f"run {view.run.id} has ended: it is {view.status}")


def _write_off(view: RunView, answer: Answer) -> None:
    """End a run whose workflow is lost, so that it leaves the inbox."""
    why = "its workflow is gone"
    notes = [
        (None, "stopping", {"who": answer.who, "note": answer.note or why}),
        *((each.node, "withdrawn", {"id": each.id, "why": why}) for each in view.escalations.values()),
        (None, "status", {"status": "aborted"}),
    ]
    view.ledger.append(view.run.id, [Entry(view.seq + n, time.time(), *note) for n, note in enumerate(notes, 1)])


class _Driver:
    def __init__(
        self, view: RunView, connection: Connection, mode: _Mode, functions: Functions, on_change: Callable[[], None]
    ) -> None:
        self._view = view
        self._connection = connection
        self._functions = functions
        self._on_change = on_change
        self._teller = Teller()
        self._written = asyncio.Event()
        self._worker: tuple[RunWorker, BinaryIO] | None = None
        self._mode = mode
        self._answered = False

    async def run(self, answer: Answer | None, wait: bool | float) -> None:
        since = time.time()
        await self._try_to_take_over()
        tasks = [
            asyncio.create_task(self._steer(answer, wait)),
            asyncio.create_task(self._miss_workers() if self._view.context.on_workers else self._work()),
            asyncio.create_task(self._connection.watch()),
        ]
        grace = INTERRUPT_GRACE
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            min(done, key=tasks.index).result()
            if not self._view.ended:
                grace = 24 * 3600  # Someone else's answer may have just set a function going here.
            if self._worker:
                stock = asyncio.to_thread(take_stock, self._view.ledger, self._view.run, self._functions, since)
                await asyncio.gather(stock, self._connection.settled())
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            if self._worker:
                await self._worker[0].leave(grace, self._worker[1])

    async def _try_to_take_over(self) -> None:
        view, connection = self._view, self._connection
        lock = view.ledger.home.run(view.run.key).driver_lock
        has_been_driven = view.started or lock.exists()
        if not view.context.on_workers and (held := try_lock(lock)):
            try:
                if has_been_driven:
                    await take_over(connection.client, connection.queue)
            except BaseException:
                held.close()
                raise
            bench = Bench(view.ledger, view.run, held, self._functions, partial(notice, view.ledger, view.run.id))
            self._worker = (RunWorker(connection.client, connection.queue, bench, self._written.set), held)
            self._let_work()

    def _let_work(self) -> None:
        if self._worker and self._answered and self._mode is _Mode.WORK:
            if self._view.stopping:
                self._worker[0].bench.control.cancel()
            self._worker[0].open()

    async def _work(self) -> None:
        while not self._worker:
            await asyncio.sleep(_POLL_SECONDS)
            await self._try_to_take_over()
        await self._worker[0].failure()

    async def _miss_workers(self) -> None:
        """Say so whenever the last worker goes."""
        were_there = True
        while True:
            await asyncio.sleep(_ROLL_CALL_SECONDS)
            there = await asyncio.to_thread(self._view.is_driven)
            if were_there and not there:
                logger.warning("{}: no worker has the run; it goes on when `replan worker` starts", self._view.run.id)
            were_there = there

    async def _start(self, plan: Plan) -> None:
        if self._worker:  # What forks keepers and hosts loads while the workflow starts.
            bench, nodes = self._worker[0].bench, plan.nodes.values()
            if any(node.run for node in nodes):
                bench.commands.forks.warm()
            if any(node.call and node.call not in self._functions for node in nodes):
                bench.calls.forks.warm()
        await self._connection.start(plan)

    async def _steer(self, answer: Answer | None, wait: bool | float) -> None:
        view, connection = self._view, self._connection
        if view.started:
            view.ledger.require(view.run.id, await connection.recorded())
        else:
            await self._start(Plan.model_validate_json(view.ledger.get(view.run.id, view.run.plan)))
        # The ledger may lag behind the workflow, so "waiting" counts only from this position on.
        position = 1
        if answer:
            position = await connection.answer(answer)
            view.stopping |= answer.choice == "abort"
        elif view.status == "waiting":
            position = await connection.position()
        self._answered = True  # No attempt starts until the answer is known to be good.
        self._let_work()
        last_news = time.monotonic()
        while True:
            self._written.clear()
            if entries := await asyncio.to_thread(view.ledger.entries, view.run.id, after=view.seq):
                for entry in entries:
                    view.apply(entry)
                    if told := self._teller(entry):
                        log_entry(view.run.id, told)
                self._on_change()
                last_news = time.monotonic()
            stays = wait is True or time.monotonic() - last_news < wait
            done_here = self._mode is _Mode.DELIVER or (self._mode is _Mode.FOLLOW and self._worker)
            if view.ended or (view.seq >= position and (done_here or (view.status == "waiting" and not stays))):
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(1 if self._worker else _POLL_SECONDS):
                    await self._written.wait()
