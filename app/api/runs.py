"""Resuming, answering, cancelling and reading runs. What drives a run has an async twin that starts with `a`."""

import asyncio
import functools
from collections.abc import Callable, Coroutine, Mapping
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from replan.activities.ledger import restores
from replan.activities.ledger.store import Ledger
from replan.client.answers import make_answer
from replan.client.memory import collecting_seldom
from replan.planner.errors import BadInput
from replan.planner.plan.model import Bridge
from replan.planner.run.messages import Answer, Entry
from replan.views import history as histories
from replan.views.model import Escalation, RunStatus, RunSummary
from replan.views.status import RunView
from replan.views.summary import open_escalations, summaries

if TYPE_CHECKING:
    from replan.activities.processes.calls import Functions

P = ParamSpec("P")
T = TypeVar("T")


def blocking(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            raise BadInput(f"an event loop is running here; use `await {function.__name__}(...)`")
        results: list[T] = []

        async def keep() -> None:  # asyncio.run makes a repr of its task's result, which may hold 200,000 nodes.
            results.append(await function(*args, **kwargs))

        asyncio.run(keep())
        return results[0]

    return call


_at_hand: dict[str, "Functions"] = {}
"""The functions of each run that this program started and that has not ended, for its later `resolve` and `resume`."""


async def drive_here(view: RunView, functions: "Functions | None", answer: Answer | None, wait: bool) -> None:
    from replan.client.drive import drive

    if functions:
        _at_hand[view.run.key] = functions
    await drive(view, answer=answer, functions=_at_hand.get(view.run.key), wait=wait)
    if view.ended:
        _at_hand.pop(view.run.key, None)


async def _drive(id: str, answer: Answer | None, wait: bool) -> RunStatus:
    with collecting_seldom(), Ledger() as ledger:
        await drive_here(view := RunView(ledger, ledger.run(id)), None, answer, wait)
        return view.full()


async def aresume(id: str, *, wait: bool = False, restored: bool = False) -> RunStatus:
    """Drive a run on until it ends or needs a person. With `wait`, stay until it ends.

    `restored` says that the ledger is a copy, and that the run did not go on in the original.
    """
    if restored:
        with Ledger() as ledger:
            restores.vouch(ledger, ledger.run(id))
    return await _drive(id, None, wait)


async def aresolve(
    id: str,
    escalation: str,
    *,
    retry: bool = False,
    run: str | None = None,
    bridge: Bridge | None = None,
    accept: bool = False,
    approve: bool = False,
    reject: bool = False,
    budget: Mapping[str, Any] | None = None,
    abort: bool = False,
    undo: bool = False,
    note: str | None = None,
    wait: bool = False,
) -> RunStatus:
    """Give an escalation exactly one answer, then drive the run on."""
    flags = {"retry": retry, "accept": accept, "approve": approve, "reject": reject, "abort": abort, "undo": undo}
    return await _drive(id, make_answer(escalation, run=run, bridge=bridge, budget=budget, note=note, **flags), wait)


async def acancel(id: str, *, undo: bool = False, note: str | None = None) -> RunStatus:
    """Abort a run, and end the process group of every node that is executing."""
    return await _drive(id, make_answer(None, abort=True, note=note, undo=undo), False)


resume = blocking(aresume)
resolve = blocking(aresolve)
cancel = blocking(acancel)


def status(id: str) -> RunStatus:
    with collecting_seldom(), Ledger() as ledger:
        return RunView(ledger, ledger.run(id)).full()


def runs() -> list[RunSummary]:
    """Every run, newest first."""
    with Ledger() as ledger:
        return summaries(ledger)


def inbox() -> list[Escalation]:
    """What waits for a person in every run, oldest first."""
    with Ledger() as ledger:
        return open_escalations(ledger)


def history(id: str, node: str | None = None) -> list[Entry]:
    with collecting_seldom(), Ledger() as ledger:
        return histories.history(ledger, id, node)
