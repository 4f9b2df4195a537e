"""Answering, cancelling and resuming from the console. The work that follows belongs to another process."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from replan.activities.ledger.store import Ledger
from replan.client import fitness, variables
from replan.client.answers import make_answer
from replan.client.background import drive_in_background
from replan.client.drive import drive
from replan.console.models import Reply, Result
from replan.planner.errors import BadInput, EngineError
from replan.planner.plan.load import load_bridge
from replan.planner.run.messages import Answer
from replan.views.watched import WatchedRun

_MOST_NAMED = 5


class Steering:
    """Each method blocks, so it belongs in a thread."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._turns: dict[str, threading.Lock] = {}

    @contextmanager
    def _alone_with(self, id: str) -> Iterator[WatchedRun]:
        """One request a run at a time, so that a held driver lock means some other process."""
        run = self._ledger.run(id)
        with self._turns.setdefault(run.key, threading.Lock()):
            view = WatchedRun(self._ledger, run)  # `drive` moves its view, so it cannot share the readers'.
            view.catch_up()
            yield view

    def answer(self, run: str, escalation: str | None, reply: Reply) -> Result:
        with self._alone_with(run) as view:
            if reply.undo and not view.can_undo():
                raise BadInput("no verified node has an `undo` action")
            if reply.undo and (obstacle := _obstacle(view, f"replan cancel {run} --undo")) and not view.is_driven():
                raise BadInput(f"The console cannot run the undo actions. {obstacle}")
            asyncio.run(drive(view, answer=_answer(escalation, reply), answer_only=True))
            view.catch_up()
            if view.ended:
                return Result(message=f"Run {run} is {view.status}.")
            if obstacle := _obstacle(view, f"replan resume {run}"):
                if view.is_driven():
                    return Result(message="The answer is recorded. The process that drives the run goes on with it.")
                return Result(
                    message=f"The answer is recorded, and the run has not gone on. {obstacle}", needs_resume=True
                )
            try:
                drive_in_background(view.ledger, view.run)
            except EngineError as error:
                message = (
                    f"The answer is recorded, and the run has not gone on: {error}\nGo on with: replan resume {run}"
                )
                return Result(message=message, needs_resume=True)
            return Result(message="The answer is recorded, and the run goes on.")

    def resume(self, run: str) -> Result:
        with self._alone_with(run) as view:
            if view.ended:
                raise BadInput(f"run {run} has ended: it is {view.status}")
            if view.is_driven():
                return Result(message="Another process already drives the run.")
            if obstacle := _obstacle(view, f"replan resume {run}"):
                raise BadInput(obstacle)
            drive_in_background(view.ledger, view.run)
            return Result(message="The run goes on in the background.")


def _answer(escalation: str | None, reply: Reply) -> Answer:
    values: dict[str, Any] = {"run": reply.run, "bridge": reply.bridge, "budget": reply.budget}
    if stray := [key for key, value in values.items() if value is not None and key != reply.choice]:
        raise BadInput(f"`{stray[0]}` does not go with the choice {reply.choice}")
    if reply.choice in values and not values[reply.choice]:
        raise BadInput(f"the choice {reply.choice} needs a value for `{reply.choice}`")
    options: dict[str, Any] = {"undo": True} if reply.undo else {}
    options[reply.choice] = load_bridge(reply.bridge, "bridge") if reply.bridge else values.get(reply.choice, True)
    return make_answer(escalation, note=reply.note or None, **options)


def _obstacle(view: WatchedRun, command: str) -> str | None:
    """Why a process that the console starts could not do this run's work, and what to do instead."""
    context = view.context
    if not context.on_workers and (lack := fitness.obstacle(context, has_functions=False)):
        return f"The run {lack}." + (
            "" if fitness.needs_its_program(context) else f" In a shell that has it, run: {command}"
        )
    if not context.on_workers and (changed := variables.changed(context.variables)):
        names = ", ".join(f"${name}" for name in changed[:_MOST_NAMED])
        return (
            f"The run reads {names}, which the console does not have as the run had. In the right shell, run: {command}"
        )
    return None
