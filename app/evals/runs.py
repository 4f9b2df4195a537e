"""The runs of an eval: ordinary ones, in a home of their own, each named by a digest of all that it depends on.

So the same eval finds its runs again, and a changed task or model gets new ones.
"""

import asyncio
import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from replan.activities.ledger.store import Ledger
from replan.activities.sandbox.files import remove
from replan.client.answers import make_answer
from replan.client.create import create
from replan.client.drive import drive
from replan.client.proposers import ProposerChoice
from replan.planner.plan.model import Plan
from replan.planner.run.messages import Entry
from replan.views.status import RunView


@dataclass(frozen=True)
class Ended:
    view: RunView
    entries: list[Entry]
    interrupted: bool

    def of(self, kind: str) -> list[Entry]:
        return [entry for entry in self.entries if entry.kind == kind]


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


class Runs:
    def __init__(self, ledger: Ledger, folder: Path) -> None:
        self._ledger, self._folder = ledger, folder
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def finish(
        self,
        name: str,
        plan: Plan,
        files: Mapping[str, str],
        choice: ProposerChoice,
        is_void: Callable[[Ended], object],
    ) -> Ended:
        """A run that an earlier command left void is done anew. One that turns out void now is given as it is."""
        stem = f"{name}-{digest(plan.written(), files, choice.model, choice.base_url, choice.proposer)}"
        async with self._turns[stem]:
            for turn in count(1):
                id = f"{stem}-{turn}"
                is_old = self._ledger.key_of(id) is not None
                if not is_old:
                    create(self._ledger, plan, id, self._workspace(id, files), choice=choice, workers=False)
                ended = await self._drive(id)
                if not (is_old and is_void(ended)):
                    break
        return ended

    def _workspace(self, id: str, files: Mapping[str, str]) -> Path:
        remove(workspace := self._folder / id)
        workspace.mkdir(parents=True)
        for name, text in files.items():
            (workspace / name).parent.mkdir(parents=True, exist_ok=True)
            (workspace / name).write_text(text, encoding="utf-8")
        return workspace

    async def _drive(self, id: str) -> Ended:
        view, mark = RunView(self._ledger, self._ledger.run(id)), self._folder / f"{id}.interrupted"
        view.catch_up()
        if view.started and view.status == "running" and not view.stopping:
            mark.touch()
        await drive(view)
        if not view.ended:  # Nobody is going to answer.
            await drive(view, answer=make_answer(None, abort=True, note="an eval asks no person"))
        remove(self._folder / id)
        return Ended(view, self._ledger.entries(id), mark.exists())
