"""Where each `ask` stands, and which agent holds it.

The states follow the history's `item` entries, as those are written, so that no call of an agent has
to read the history. A lease only keeps agents apart: it decides nothing, and so needs no workflow.
"""

import json
import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, get_args

from pydantic_core import to_json
from sqlalchemy import ColumnElement, Executable, bindparam, case, func, select, update

from replan.activities.ledger import tables
from replan.planner.errors import BadInput
from replan.planner.evidence import Fact
from replan.planner.run.item_states import Told, told_state
from replan.planner.run.messages import Entry

if TYPE_CHECKING:
    from replan.activities.ledger.store import Ledger

_ITEMS = tables.Table.metadata.tables["items"]
_COLUMN = _ITEMS.c
_OF_RUN = _COLUMN.run == bindparam("of")
_TODO = _OF_RUN & (_COLUMN.state == "TODO")
_FREE = _COLUMN.opened.is_not(None) & (_COLUMN.until <= bindparam("now"))
_HELD = _COLUMN.agent == bindparam("by")


def _leasing(which: ColumnElement[bool]) -> Executable:
    first = select(_COLUMN.node).where(_TODO, which).order_by(_COLUMN.place).limit(1).scalar_subquery()
    taken: dict[str, Any] = {"agent": bindparam("by"), "until": bindparam("now") + _COLUMN.lease}
    return update(_ITEMS).where(_TODO, _COLUMN.node == first, which).values(taken).returning(_ITEMS)


_RENEW, _TAKE = _leasing(_HELD), _leasing(_FREE)
_ONE = select(_ITEMS).where(_OF_RUN, _COLUMN.node == bindparam("id"))
_REMAINING = select(func.count()).where(_TODO)
_SOONEST = select(func.min(_COLUMN.until), func.count(_COLUMN.opened), func.count()).where(_TODO)


@dataclass(frozen=True)
class Item:
    """A row of `tables.Item`."""

    run: str
    node: str
    place: int
    seq: int
    state: Told
    tries: int
    facts: str
    opened: int | None
    lease: float
    agent: str | None
    until: float

    def last_facts(self) -> list[Fact]:
        return [Fact(**fact) for fact in json.loads(self.facts)]


def quest_table(inputs: Mapping[str, Any]) -> str | None:
    """The digest of a quest's input. None for any other run."""
    listed = inputs.get("quest")
    return listed.get("table") if isinstance(listed, dict) else None


def remaining_by_run(ledger: "Ledger") -> dict[str, int]:
    query = select(_COLUMN.run, func.count()).where(_COLUMN.state == "TODO").group_by(_COLUMN.run).order_by(_COLUMN.run)
    return dict(map(tuple, ledger.execute(query)))


class Items:
    def __init__(self, ledger: "Ledger", run: str) -> None:
        self._ledger, self._run = ledger, run

    def expect(self, nodes: Sequence[str]) -> None:
        """List a quest's items before any is open, so that `remaining` starts at its highest."""
        self._write([self._row(node, place, 0, {"state": "TODO", "tries": 0}) for place, node in enumerate(nodes)])

    def take_over(self, passed: Sequence[Item]) -> None:
        """List the items that a fork reuses. They never open, so no entry tells of them."""
        self._write([self._row(each.node, each.place, 1, {"state": "PASS", "tries": each.tries}) for each in passed])

    def follow(self, entries: Sequence[Entry]) -> None:
        merged: dict[str, dict[str, object]] = {}  # PostgreSQL lets one statement change a row only once.
        for entry in entries:
            node = entry.node or ""
            known = {key: merged[node][key] for key in ("opened", "lease")} if node in merged else {}
            merged[node] = self._row(node, entry.seq, entry.seq, known | entry.data)
        self._write(list(merged.values()))

    def _row(self, node: str, place: int, seq: int, data: dict[str, object]) -> dict[str, object]:
        told = {key: data.get(key) for key in ("tries", "opened")} | {"state": told_state(data)}
        more = {"facts": to_json(data.get("facts", [])).decode(), "lease": data.get("lease", 0.0), "until": 0.0}
        return {"run": self._run, "node": node, "place": place, "seq": seq} | told | more

    def _write(self, rows: list[dict[str, object]]) -> None:
        if rows:
            self._ledger.execute(_upsert(self._ledger.insert), rows)

    def lease(self, agent: str) -> Item | None:
        """The item that this agent has, or else the first that nobody has."""
        if self._ledger.kind == "sqlite" and sqlite3.sqlite_version_info < (3, 35):  # It has no RETURNING.
            raise BadInput(f"quests need SQLite 3.35 or later, and this Python has {sqlite3.sqlite_version}")
        values = {"of": self._run, "by": agent, "now": time.time()}
        for statement in (_RENEW, _TAKE):
            for row in self._ledger.execute(statement, values):
                return Item(*row)
        return None

    def outlook(self) -> tuple[float | None, bool]:
        """When the first lease ends, and whether some items have yet to open."""
        soonest, opened, count = self._ledger.execute(_SOONEST, {"of": self._run})[0]
        return soonest, opened < count

    def one(self, node: str) -> Item | None:
        return next((Item(*row) for row in self._ledger.execute(_ONE, {"of": self._run, "id": node})), None)

    def all(self) -> list[Item]:
        query = select(_ITEMS).where(_OF_RUN).order_by(_COLUMN.place)
        return [Item(*row) for row in self._ledger.execute(query, {"of": self._run})]

    def remaining(self) -> int:
        return int(self._ledger.execute(_REMAINING, {"of": self._run})[0][0])

    def counts(self) -> dict[str, int]:
        query = select(_COLUMN.state, func.count()).where(_OF_RUN).group_by(_COLUMN.state)
        return dict.fromkeys(get_args(Told), 0) | dict(map(tuple, self._ledger.execute(query, {"of": self._run})))


@cache
def _upsert(insert: Callable[..., Any]) -> Executable:
    """An entry that is written twice, or late, changes nothing."""
    new = insert(_ITEMS)
    told = {key: new.excluded[key] for key in ("seq", "state", "tries", "facts")}
    reopened = {
        key: case((new.excluded.opened.is_(None), _COLUMN[key]), else_=new.excluded[key]) for key in ("opened", "lease")
    }
    statement: Executable = new.on_conflict_do_update(
        index_elements=_ITEMS.primary_key.columns, set_=told | reopened, where=_COLUMN.seq < new.excluded.seq
    )
    return statement
