"""Queries for readers who show a part of a large run, or of a ledger with many runs."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from sqlalchemy import ColumnElement, LargeBinary, case, exists, func, literal, or_, select

from replan.activities.ledger import tables
from replan.activities.ledger.store import ENTRY, Ledger, entries_of, is_digest
from replan.planner.run.messages import Entry

_RUNS, _EVENTS, _BLOBS, _ITEMS = (tables.Table.metadata.tables[name] for name in ("runs", "events", "blobs", "items"))
_EVENT = _EVENTS.c
_ENDED = exists().where(
    _EVENT.run == _RUNS.c.id,
    _EVENT.kind == "status",
    or_(_EVENT.data.contains('"verified"'), _EVENT.data.contains('"aborted"')),
)
_OPEN = func.sum(case((_EVENT.kind == "escalated", 1), else_=-1))
_MOST_IDS = 500
"""In one statement."""


def run_ids(ledger: Ledger, prefix: str = "") -> dict[str, bool]:
    """Newest first, with whether each has ended."""
    query = select(_RUNS.c.id, _ENDED).where(func.substr(_RUNS.c.id, 1, len(prefix)) == prefix)
    return dict(map(tuple, ledger.execute(query.order_by(_RUNS.c.created.desc()))))


def goals(ledger: Ledger) -> Sequence[tuple[str, str]]:
    """Each run's id and goal."""
    return ledger.execute(select(_RUNS.c.id, _RUNS.c.goal))


class PlansWith:
    """Finds the runs whose plans, as they started, have a key. Each plan is searched once."""

    def __init__(self, ledger: Ledger, key: str) -> None:
        self._ledger, self._known = ledger, dict[str, bool]()
        find = func.instr if ledger.kind == "sqlite" else func.pg_catalog.position
        holds = find(_BLOBS.c.content, literal(f'"{key}":'.encode(), LargeBinary)) > 0
        self._search = select(_RUNS.c.plan, holds).where(_BLOBS.c.run == _RUNS.c.id, _BLOBS.c.digest == _RUNS.c.plan)

    def runs(self) -> set[str]:
        plans = self._ledger.execute(select(_RUNS.c.id, _RUNS.c.plan))
        for some in _batches([id for id, digest in plans if digest not in self._known]):
            self._known.update(map(tuple, self._ledger.execute(self._search.where(_RUNS.c.id.in_(some)))))
        return {id for id, digest in plans if self._known.get(digest)}


def runs_with_items(ledger: Ledger) -> set[str]:
    return {id for (id,) in ledger.execute(select(_RUNS.c.id).where(exists().where(_ITEMS.c.run == _RUNS.c.id)))}


def runs_named(ledger: Ledger, ids: Sequence[str]) -> Iterator[tables.Run]:
    """In that order, and without any that has been removed."""
    for some in _batches(ids):
        rows = {row.id: row for row in ledger.execute(select(_RUNS).where(_RUNS.c.id.in_(some)))}
        yield from (tables.Run(**rows[id]._mapping) for id in some if id in rows)


def open_counts(ledger: Ledger) -> dict[str, int]:
    """How many escalations are open in each run that has any."""
    # Naming the runs lets the index pass over all other events.
    among = _EVENT.run.in_(select(_RUNS.c.id)) & _EVENT.kind.in_(("escalated", "answered", "withdrawn"))
    query = select(_EVENT.run, _OPEN).where(among).group_by(_EVENT.run).having(_OPEN > 0)
    return dict(map(tuple, ledger.execute(query)))


def entries_by_run(ledger: Ledger, ids: Sequence[str], kinds: Collection[str]) -> dict[str, list[Entry]]:
    found = defaultdict(list)
    for some in _batches(ids):
        for run, *row in ledger.execute(select(_EVENT.run, *ENTRY).where(_EVENT.run.in_(some), _EVENT.kind.in_(kinds))):
            found[run].append(row)
    return {run: entries_of(rows) for run, rows in found.items()}


def between(ledger: Ledger, run: str, after: int, until: int) -> list[Entry]:
    """A history is numbered from 1 with no gaps, so this is a page of it."""
    return _entries(ledger, run, _EVENT.seq > after, _EVENT.seq <= until)


def about(ledger: Ledger, run: str, nodes: Collection[str | None]) -> list[Entry]:
    """None stands for the run as a whole."""
    whole = _entries(ledger, run, _EVENT.node.is_(None)) if None in nodes else []
    named = _entries(ledger, run, _EVENT.node.in_([node for node in nodes if node]))
    return sorted(whole + named, key=lambda entry: entry.seq)


def except_of(ledger: Ledger, run: str, after: int, until: int, kinds: Collection[str], unless: str) -> list[Entry]:
    """Without the entries of these kinds, `unless` their data holds this text."""
    wanted = _EVENT.kind.not_in(kinds) | _EVENT.data.contains(unless)
    return _entries(ledger, run, _EVENT.seq > after, _EVENT.seq <= until, wanted)


def started(ledger: Ledger, run: str, after: int, until: int) -> list[str]:
    """The node of each attempt, in the order that they began."""
    among = (_EVENT.run == run, _EVENT.kind == "executing", _EVENT.seq > after, _EVENT.seq <= until)
    return [node for (node,) in ledger.execute(select(_EVENT.node).where(*among).order_by(_EVENT.seq))]


def extent(ledger: Ledger, run: str) -> tuple[int, int]:
    """The number of a history's last entry, and the length of the longest node id in it."""
    last, longest = (
        ledger.execute(select(func.max(each)).where(_EVENT.run == run))[0][0] or 0
        for each in (_EVENT.seq, func.length(_EVENT.node))
    )
    return last, longest


def head(ledger: Ledger, run: str, packed: str, most: int) -> tuple[bytes, int]:
    """The first bytes of what `Ledger.pack` gave, and the size of the whole."""
    content = _BLOBS.c.content
    query = select(func.substr(content, 1, most), func.length(content)).where(_BLOBS.c.run == run)
    for start, size in ledger.execute(query.where(_BLOBS.c.digest == packed)) if is_digest(packed) else ():
        return bytes(start), size
    return packed.encode()[:most], len(packed.encode())


def _entries(ledger: Ledger, run: str, *conditions: ColumnElement[Any]) -> list[Entry]:
    return entries_of(ledger.execute(select(*ENTRY).where(_EVENT.run == run, *conditions)))


def _batches(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    return (ids[start : start + _MOST_IDS] for start in range(0, len(ids), _MOST_IDS))
