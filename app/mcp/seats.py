"""The server's place at each quest: a desk that stays connected between calls, and a name to hold leases by."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cached_property
from itertools import count
from typing import BinaryIO

from replan.activities.home import try_lock
from replan.activities.ledger.store import Ledger
from replan.client.background import LINGER_SECONDS
from replan.mcp.settings import Settings
from replan.mcp.sight import Sight
from replan.quests.desk import Desk


class Seat:
    def __init__(self, desk: Desk) -> None:
        self.desk, self.calls = desk, 0
        self.leaving: asyncio.Task[None] | None = None

    @property
    def name(self) -> str:
        return f"mcp-{self.desk.ledger.home.id}-{self._place[0]}"

    @cached_property
    def _place(self) -> tuple[int, BinaryIO]:
        """The first that is free. So servers that work at once differ, and one that restarts gets its item back."""
        folder = self.desk.ledger.make_folder(self.desk.run.key).path
        return next((place, held) for place in count(1) if (held := try_lock(folder / f"agent-{place}.lock")))

    async def leave(self, after: float) -> None:
        """An open connection would keep the embedded Temporal server up for as long as the client stays open."""
        await asyncio.sleep(after)
        await asyncio.shield(self.desk.close())


class Seats:
    def __init__(self, settings: Settings) -> None:
        self._sight = Sight(Ledger(), settings)  # On a shared ledger, it would wait behind the reading of a large run.
        self._seats: dict[str, Seat] = {}

    @asynccontextmanager
    async def at(self, quest: str) -> AsyncIterator[Seat]:
        run = self._sight.run(quest)
        if not (seat := self._seats.get(run.key)):
            self._sight.tally(run)  # It refuses a run with no `ask`, whose engine an agent must not start.
            seat = self._seats[run.key] = Seat(Desk(self._sight.ledger, run.id))
        if seat.leaving:
            seat.leaving.cancel()
        seat.calls += 1
        try:
            yield seat
        finally:
            seat.calls -= 1
            if not seat.calls:
                seat.leaving = asyncio.create_task(seat.leave(LINGER_SECONDS))

    async def close(self) -> None:
        for seat in self._seats.values():
            await seat.desk.close()
