"""Making a quest, and working through it."""

import asyncio
import os
from collections.abc import Coroutine
from pathlib import Path
from typing import Any, Self, TypeVar, Unpack

from replan.activities.ledger.store import Ledger
from replan.activities.processes.background import Background
from replan.quests import results
from replan.quests.desk import AGENT, Desk
from replan.quests.model import Judged, Tally, Turn
from replan.quests.scan import Reading, open_items, scan

T = TypeVar("T")
_Path = str | os.PathLike[str]


class Quest:
    """A quest, or any run that has `ask` nodes. It stays connected to the engine until it is closed."""

    def __init__(self, id: str) -> None:
        self.id = id
        self._desk, self._background = Desk(Ledger(), id), Background()

    @classmethod
    def scan(
        cls,
        items: _Path,
        gate: _Path,
        id: str | None = None,
        workspace: _Path | None = None,
        **reading: Unpack[Reading],
    ) -> Self:
        with Ledger() as ledger:
            run, _ = scan(ledger, Path(items), Path(gate), id, Path(workspace) if workspace else None, **reading)
        quest = cls(run.id)
        quest._wait(open_items(quest._desk))
        return quest

    def next(self, agent: str = AGENT) -> Turn:
        return self._wait(self._desk.next(agent))

    def submit(self, item: str, data: Any = None, *, give_up: str | None = None) -> Judged:
        """Raises BadInput if it is refused."""
        return self._wait(self._desk.submit(str(item), data, give_up=give_up))

    def correct(self, item: str, data: Any) -> Judged:
        """Put a person's answer in place of one that is in review, and have the gate check it."""
        return self._wait(self._desk.correct(str(item), data))

    async def anext(self, agent: str = AGENT) -> Turn:
        return await asyncio.wrap_future(self._background.start(self._desk.next(agent)))

    async def asubmit(self, item: str, data: Any = None, *, give_up: str | None = None) -> Judged:
        return await asyncio.wrap_future(self._background.start(self._desk.submit(str(item), data, give_up=give_up)))

    def status(self) -> Tally:
        return self._desk.status()

    def export(self, out: _Path) -> int:
        """Write the input's rows with their results, and give how many there are."""
        return results.export(self._desk, Path(out))

    def close(self) -> None:
        self._wait(self._desk.close())
        self._desk.ledger.__exit__()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        future = self._background.start(work)
        try:
            return future.result()
        finally:
            future.cancel()
