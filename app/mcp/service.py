"""One method for each tool. What may take long runs in a thread, so that the quest loop goes on beside it."""

import asyncio
import json
import threading
import time
from contextlib import suppress
from typing import Any

from replan.activities.ledger import tables
from replan.activities.ledger.store import Ledger
from replan.client.background import wake
from replan.mcp import model
from replan.mcp.plans import Intake
from replan.mcp.seats import Seats
from replan.mcp.settings import Settings
from replan.mcp.sight import Sight
from replan.planner.errors import BadInput, PlanError
from replan.quests.model import Judged, Turn
from replan.quests.words import FINISHED, FOR_A_PERSON, judged_text, left_text
from replan.views.summary import Outline

_MOST_PROBLEMS = 20
_POLL_SECONDS = 0.1


class Service:
    def __init__(self, settings: Settings) -> None:
        self._ledger = Ledger()
        self._intake, self._starting = Intake(self._ledger, settings), threading.Lock()
        self._sight = Sight(self._ledger, settings)
        self._seats = Seats(settings)

    async def close(self) -> None:
        await self._seats.close()
        await asyncio.get_running_loop().shutdown_default_executor()  # A plan may be half way to its start.

    async def list_quests(self, call: model.Paged) -> model.Page[model.Counted]:
        return await asyncio.to_thread(self._sight.quests, call.after)

    async def quest_status(self, call: model.OfQuest) -> model.Counted:
        return await asyncio.to_thread(lambda: self._sight.tally(self._sight.run(call.quest)))

    async def quest_next(self, call: model.Next) -> model.Assigned:
        async with self._seats.at(call.quest) as seat:
            try:
                turn = await asyncio.wait_for(seat.desk.next(call.agent or seat.name), model.MOST_WAIT)
            except TimeoutError:
                turn = Turn(None, seat.desk.items.remaining(), wait=1, waits_for="engine")
        if turn.item is not None:
            step = "Do what the prompt says, then call quest_submit."
        elif turn.wait is not None:
            step = f"Not finished, but no item is free. Call quest_next again within {turn.wait:g} s."
        else:
            step = FINISHED if turn.finished else f"{FOR_A_PERSON}. Call quest_next once they have answered."
        return model.Assigned(**vars(turn), next_step=step)

    async def quest_submit(self, call: model.Submit) -> model.Ruled:
        async with self._seats.at(call.quest) as seat:
            example = await seat.desk.example(call.item)
            return _ruled(await seat.desk.submit(call.item, as_meant(call.data, example)))

    async def quest_give_up(self, call: model.GiveUp) -> model.Ruled:
        async with self._seats.at(call.quest) as seat:
            return _ruled(await seat.desk.submit(call.item, give_up=call.why))

    async def check_plan(self, call: model.OfPlan) -> model.Checked:
        try:
            await asyncio.to_thread(self._intake.admit, call.plan)
        except PlanError as error:
            problems = [str(problem)[:500] for problem in error.problems]
            rest = len(problems) - _MOST_PROBLEMS
            return model.Checked(False, problems[:_MOST_PROBLEMS] + [f"and {rest:,} more"] * (rest > 0))
        return model.Checked(True, [])

    async def start_plan(self, call: model.Start) -> model.Report:
        # Even if the call is cancelled, a run that was created is started.
        deadline = time.monotonic() + call.wait
        run = await asyncio.to_thread(self._start, call)
        return await self.run_status(model.Status(run=run.id, wait=max(0, deadline - time.monotonic())))

    def _start(self, call: model.Start) -> tables.Run:
        with self._starting:  # A run counts as running only once it has a driver.
            run = self._intake.create_run(call.plan, call.id)
            asyncio.run(wake(self._ledger, run))
        return run

    async def list_runs(self, call: model.Paged) -> model.Page[model.Run]:
        return await asyncio.to_thread(self._sight.runs, call.after)

    async def run_status(self, call: model.Status) -> model.Report:
        run, deadline = await asyncio.to_thread(self._sight.run, call.run), time.monotonic() + call.wait
        while time.monotonic() < deadline and await asyncio.to_thread(self._is_running, run):
            await asyncio.sleep(_POLL_SECONDS)
        return await asyncio.to_thread(self._sight.report, run, call.node, call.after)

    def _is_running(self, run: tables.Run) -> bool:
        return Outline.read(self._ledger, run).summary().status == "running"

    async def run_history(self, call: model.History) -> model.Page[model.Event]:
        return await asyncio.to_thread(self._sight.history, call.run, call.node, call.after)

    async def inbox(self, call: model.Paged) -> model.Page[model.Waiting]:
        return await asyncio.to_thread(self._sight.inbox, call.after)


def as_meant(data: Any, example: Any) -> Any:
    """Some clients send every argument as JSON text, and some make numbers of digits. The example settles it."""
    if isinstance(example, str):
        if not isinstance(data, str):
            raise BadInput(f"the data must be text, like {json.dumps(example)}")
    elif isinstance(data, str):
        with suppress(ValueError, RecursionError):
            parsed = json.loads(data)
            return parsed if example is not None or isinstance(parsed, dict | list) else data
    return data


def _ruled(judged: Judged) -> model.Ruled:
    headline = judged_text(judged).partition("\n")[0]
    left = f" {left_text(judged)}" * (not judged.finished)
    return model.Ruled(**vars(judged), next_step=headline + f"{left} Call quest_next." * (judged.state != "TODO"))
