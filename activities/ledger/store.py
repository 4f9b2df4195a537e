"""Reading and writing the ledger. Every write may be repeated without harm."""

import hashlib
import json
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from operator import attrgetter
from typing import Any, Literal, Self, TypeVar

from pydantic_core import from_json, to_json
from sqlalchemy import Connection, CursorResult, Executable, bindparam, delete, func, literal_column, select, update
from sqlalchemy.exc import DBAPIError, OperationalError

from replan.activities.home import Home, RunFolder
from replan.activities.ledger import tables
from replan.activities.ledger.database import for_a_transaction, open_database
from replan.activities.ledger.items import Items
from replan.activities.processes.control import Fenced
from replan.planner.errors import BadInput, EngineError, RunLost, nearest
from replan.planner.run.messages import Entry

T = TypeVar("T")

_RUNS, _EVENTS, _RECEIPTS, _BLOBS, _LOGS, _IDENTITY = (
    tables.Table.metadata.tables[name] for name in ("runs", "events", "receipts", "blobs", "logs", "identity")
)
_OF_NODE = select(_RECEIPTS).where(_RECEIPTS.c.run == bindparam("run"), _RECEIPTS.c.node == bindparam("node"))
_NUMBERED = _OF_NODE.where(_RECEIPTS.c.number == bindparam("number"))
_REMOVE = delete(_RECEIPTS).where(*(column == bindparam(column.name) for column in _RECEIPTS.primary_key))
_NEWEST_FIRST = _OF_NODE.order_by(_RECEIPTS.c.number.desc())
_LAST = select(_EVENTS.c.seq, _EVENTS.c.data).where(
    _EVENTS.c.run == bindparam("run"), _EVENTS.c.kind == bindparam("kind")
)
_LAST = _LAST.order_by(_EVENTS.c.seq.desc()).limit(1)
_DIGEST = "sha256:"
_INLINE_BYTES = 4096
_WARN_SECONDS = 10


@dataclass(slots=True)
class Receipt:
    """A row of `tables.Receipt`, without the cost of a mapped object."""

    run: str
    node: str
    number: int
    stage: Literal["claimed", "started", "acted", "finished"]
    began: float | None = None
    outcome: str | None = None
    evidence: str = "{}"
    output: str | None = None
    owner: str | None = None
    epoch: int = 0
    starter: str | None = None


_receipt_row = attrgetter(*Receipt.__slots__)
_EVENT_COLUMNS = _EVENTS.columns.keys()


ENTRY = (_EVENTS.c.seq, _EVENTS.c.at, _EVENTS.c.node, _EVENTS.c.kind, _EVENTS.c.data)


def entries_of(rows: Iterable[Sequence[Any]]) -> list[Entry]:
    """Rows of `ENTRY`, in order. ORDER BY would steer SQLite off the narrower index."""
    return [Entry(seq, at, id, kind, from_json(data)) for seq, at, id, kind, data in sorted(map(tuple, rows))]


def is_digest(packed: str) -> bool:
    return packed.startswith(_DIGEST)


def digest_of(content: bytes) -> str:
    return _DIGEST + hashlib.sha256(content).hexdigest()


def _row(receipt: Receipt) -> dict[str, Any]:
    return {name: getattr(receipt, name) for name in Receipt.__slots__}


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except DBAPIError as error:
        raise _failed(error.orig) from error


def _failed(cause: object) -> EngineError:
    return EngineError(f"the ledger's database failed: {cause}")


def _rows(result: CursorResult[Any]) -> Sequence[Any]:
    return result.all() if result.returns_rows else ()


class _Open(threading.local):
    transaction: Connection | None = None


class Ledger:
    """Safe to share between threads. On SQLite they take turns, which its one writer would force anyway."""

    patience = 60.0
    """How long a statement is tried again while PostgreSQL is away or full."""

    def __init__(self, home: Home | None = None, *, local: bool = False) -> None:
        self.home = home or Home.current()
        with _explained():
            self._engine = open_database(self.home, local)
        self.kind = self._engine.name
        self.file = self._engine.url.database if self.kind == "sqlite" else None
        self._turn = threading.RLock()
        self.is_scratch = local
        self.is_own = local or not os.environ.get("REPLAN_DATABASE_URL")
        self._other_ledgers = self.home.path / "ledger" / "not-the-only-one"
        self._connection: Connection | None = None
        self._open = _Open()
        self._texts: dict[Executable, str] = {}
        self._warned = -float(_WARN_SECONDS)
        self.insert = import_module(f"sqlalchemy.dialects.{self.kind}").insert
        self._insert = {t: self.insert(t).on_conflict_do_nothing() for t in (_RUNS, _EVENTS, _RECEIPTS, _BLOBS, _LOGS)}
        if self.kind != "sqlite":  # With this, SQLAlchemy sends a thousand rows as one statement.
            self._insert[_EVENTS] = self._insert[_EVENTS].returning(_EVENTS.c.seq)
        self._insert[_RECEIPTS] = self._insert[_RECEIPTS].execution_options(preserve_rowcount=True)
        receipt = self.insert(_RECEIPTS).execution_options(preserve_rowcount=True)
        self._save_receipt = receipt.on_conflict_do_update(
            index_elements=_RECEIPTS.primary_key.columns,
            set_={c.name: receipt.excluded[c.name] for c in _RECEIPTS.columns if not c.primary_key},
            where=(_RECEIPTS.c.stage != literal_column("'finished'")) & (_RECEIPTS.c.epoch == receipt.excluded.epoch),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._turn:
            if self._connection:
                self._connection.close()
            self._connection = None
            self._engine.dispose()

    @cached_property
    def id(self) -> str:
        return str(self.execute(select(_IDENTITY))[0].id)

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """What this thread writes inside is stored whole or not at all."""
        if self.kind == "sqlite":  # Other writers wait from its first write on.
            with self._turn, _explained():
                connection = self._connection = self._connection or self._engine.connect()
                with nullcontext() if connection.in_transaction() else connection.begin():
                    yield connection
        elif self._open.transaction:
            yield self._open.transaction
        else:
            with _explained(), for_a_transaction(self._engine) as connection, connection.begin():
                self._open.transaction = connection
                try:
                    yield connection
                finally:
                    self._open.transaction = None

    def execute(self, statement: Executable, values: Any = None) -> Sequence[Any]:
        return self._ask(statement, values, _rows)

    def _changes(self, statement: Executable, values: Any) -> bool:
        return self._ask(statement, values, lambda result: result.rowcount > 0)

    def _write_many(self, statement: Executable, columns: Sequence[str], rows: list[tuple[Any, ...]]) -> None:
        """Every node makes these writes, so SQLite's driver gets them directly, without SQLAlchemy's work."""
        if self.kind != "sqlite":
            self.execute(statement, [dict(zip(columns, row, strict=True)) for row in rows])
            return
        if statement not in self._texts:
            compiled: Any = statement.compile(self._engine)  # type: ignore[attr-defined]
            assert compiled.positiontup == list(columns)
            self._texts[statement] = str(compiled)
        with self._turn:
            connection = self._connection = self._connection or self._engine.connect()
            driver: Any = connection.connection.driver_connection
            try:
                with nullcontext() if connection.in_transaction() else driver:
                    driver.executemany(self._texts[statement], rows)
            except sqlite3.Error as error:
                raise _failed(error) from error

    def _ask(self, statement: Executable, values: Any, read: Callable[[CursorResult[Any]], T]) -> T:
        if self.kind == "sqlite" or self._open.transaction:
            with self.transaction() as connection:
                return read(connection.execute(statement, values))
        began = time.monotonic()
        with _explained():
            while True:
                try:
                    with self._engine.connect() as connection:
                        return read(connection.execute(statement, values))
                except OperationalError as error:
                    if (waited := time.monotonic() - began) >= self.patience:
                        raise
                    self._warn(error)
                    time.sleep(min(0.5, 0.02 + waited))

    def _warn(self, error: DBAPIError) -> None:
        if time.monotonic() - self._warned >= _WARN_SECONDS:
            from loguru import logger

            self._warned = time.monotonic()
            logger.warning("the ledger's database failed, and is tried again: {}", str(error.orig).partition("\n")[0])

    def add_run(self, run: tables.Run) -> tables.Run:
        """Store a run unless its id is taken. Returns the run that has the id."""
        self.execute(self._insert[_RUNS], run.model_dump())
        return self.run(run.id)

    def make_folder(self, key: str, *, visiting: bool = True) -> RunFolder:
        """A run's folder in this home. If the database is not the home's own, the folder says whose it is."""
        folder = self.home.run(key)
        with suppress(FileExistsError):
            (self.home.folder("runs") / key).mkdir()
            if visiting:
                folder.visitor_mark.touch()
        if not self.is_own:
            self._other_ledgers.touch()
            (folder.path / self._mark).touch()
        return folder

    def made(self, folder: RunFolder) -> bool:
        """Whether it is certain that this folder was made for a run of this ledger."""
        return self.knows_every_folder or (folder.path / self._mark).exists()

    @property
    def _mark(self) -> str:
        return f"ledger-{self.id}"

    @property
    def knows_every_folder(self) -> bool:
        """False once the home has served another database, whose runs have their folders beside this one's."""
        return self.is_own and not self._other_ledgers.exists()

    def key_of(self, id: str) -> str | None:
        """The key of the run that has this id, if one has."""
        rows = self.execute(select(_RUNS.c.key).where(_RUNS.c.id == id)) if id.isprintable() else ()
        return next((key for (key,) in rows), None)

    def set_context(self, run: str, context: str) -> None:
        self.execute(update(_RUNS).where(_RUNS.c.id == run).values(context=context))

    def remove_run(self, run: tables.Run) -> None:
        """Remove every row of a run, all or nothing. A later run with the same id is left alone."""
        with self.transaction() as connection:
            if connection.execute(delete(_RUNS).where(_RUNS.c.id == run.id, _RUNS.c.key == run.key)).rowcount:
                for table in (_EVENTS, _RECEIPTS, _BLOBS, _LOGS, tables.Table.metadata.tables["items"]):
                    connection.execute(delete(table).where(table.c.run == run.id))

    def space(self) -> tuple[int, int]:
        """The bytes of a SQLite ledger that are in use, and those that `compact` would give back."""
        if self._engine.name != "sqlite":
            return 0, 0  # PostgreSQL's autovacuum looks after its own.
        with self.transaction() as connection:
            size, pages, free = (
                connection.exec_driver_sql(f"PRAGMA {name}").scalar_one()
                for name in ("page_size", "page_count", "freelist_count")
            )
        return size * (pages - free), size * free

    def compact(self) -> None:
        """Rewrite a SQLite ledger without its free pages. Writers wait meanwhile."""
        with self.transaction() as connection:
            connection.exec_driver_sql("VACUUM")
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").all()

    def run(self, id: str) -> tables.Run:
        for row in self.execute(select(_RUNS).where(_RUNS.c.id == id)) if id.isprintable() else ():
            return tables.Run(**row._mapping)
        raise BadInput(f"there is no run '{id}'{nearest(id, (run.id for run in self.runs()))}")

    def runs(self) -> list[tables.Run]:
        """Newest first."""
        return [tables.Run(**r._mapping) for r in self.execute(select(_RUNS).order_by(_RUNS.c.created.desc()))]

    def append(self, run: str, entries: Sequence[Entry]) -> None:
        rows = [(run, e.seq, e.at, e.node, e.kind, to_json(e.data).decode() if e.data else "{}") for e in entries]
        if told := [entry for entry in entries if entry.kind == "item"]:
            with self.transaction() if self.kind == "sqlite" else nullcontext():  # Apart, each is safe to repeat.
                Items(self, run).follow(told)
                self._write_many(self._insert[_EVENTS], _EVENT_COLUMNS, rows)
        else:
            self._write_many(self._insert[_EVENTS], _EVENT_COLUMNS, rows)

    def has_entry(self, run: str, seq: int) -> bool:
        return bool(self.execute(select(_EVENTS.c.seq).where(_EVENTS.c.run == run, _EVENTS.c.seq == seq)))

    def require(self, run: str, seq: int) -> None:
        """Raises RunLost unless the history reaches this far."""
        if seq and not self.has_entry(run, seq):
            raise RunLost(
                f"the ledger has lost the latest history of run {run}, so going on could repeat effects; "
                f"restore a newer copy of it, or use `replan cancel {run}`"
            )

    def extend(self, run: str, entries: Sequence[Entry]) -> None:
        """Append the entries that come next, and never leave a gap before them."""
        self.require(run, entries[0].seq - 1)
        self.append(run, entries)

    def standing(self, run: str) -> str | None:
        """The run's last status, or "stopping". None before it has started."""
        last = [row for kind in ("status", "stopping") for row in self.execute(_LAST, {"run": run, "kind": kind})]
        return str(json.loads(max(last)[1]).get("status", "stopping")) if last else None

    def entries(self, run: str, *, after: int = 0, node: str | None = None, kinds: Sequence[str] = ()) -> list[Entry]:
        """A run's history in order, or the part of it that is about one node or of some kinds."""
        if node and not node.isprintable():  # No node has such an id, and PostgreSQL takes no NUL.
            return []
        column = _EVENTS.c
        query = select(*ENTRY).where(column.run == run)
        # For one node, a sum keeps SQLite from reading all the rest of the history by its primary key.
        query = query.where((column.seq + 0 if node else column.seq) > after) if after else query
        query = query.where(column.node == node) if node else query
        query = query.where(column.kind.in_(kinds)) if kinds else query
        return entries_of(self.execute(query))

    def save(self, receipt: Receipt) -> None:
        """Raises Fenced, and changes nothing, if the attempt has finished or has been taken over."""
        if not self._changes(self._save_receipt, _row(receipt)):
            raise Fenced

    def claim(self, receipt: Receipt) -> bool:
        """Add a receipt. False if the attempt has one."""
        return self._changes(self._insert[_RECEIPTS], _row(receipt))

    def take_over(self, found: Receipt, taken: Receipt) -> bool:
        """Change a receipt's owner. False if it has moved on since it was found."""
        same = (_RECEIPTS.c[name] == getattr(found, name) for name in ("run", "node", "number", "stage", "epoch"))
        change = update(_RECEIPTS).where(*same).values(owner=taken.owner, epoch=taken.epoch, starter=taken.starter)
        return self._changes(change, None)

    def save_all(self, receipts: Sequence[Receipt]) -> None:
        if receipts:
            self._write_many(self._save_receipt, Receipt.__slots__, list(map(_receipt_row, receipts)))

    def remove_receipts(self, run: str, keys: Collection[tuple[str, int]]) -> None:
        if keys:
            self.execute(_REMOVE, [{"run": run, "node": node, "number": number} for node, number in keys])

    def highest_numbers(self, run: str) -> dict[str, int]:
        column = _RECEIPTS.c
        query = select(column.node, func.max(column.number)).where(column.run == run).group_by(column.node)
        return dict(map(tuple, self.execute(query)))

    def receipt(self, run: str, node: str, number: int) -> Receipt | None:
        rows = self.execute(_NUMBERED, {"run": run, "node": node, "number": number})
        return Receipt(*rows[0]) if rows else None

    def receipts(self, run: str, node: str) -> list[Receipt]:
        """A node's receipts, newest first."""
        return [Receipt(*row) for row in self.execute(_NEWEST_FIRST, {"run": run, "node": node})]

    def all_receipts(self, run: str) -> list[Receipt]:
        """Every receipt of a run, by node and then oldest first."""
        query = select(_RECEIPTS).where(_RECEIPTS.c.run == run).order_by(_RECEIPTS.c.node, _RECEIPTS.c.number)
        return [Receipt(*row) for row in self.execute(query)]

    def last_receipts(self, run: str) -> list[Receipt]:
        """The newest receipt of each node."""
        return list({receipt.node: receipt for receipt in self.all_receipts(run)}.values())

    def keep_logs(self, receipt: Receipt, logs: Mapping[str, bytes]) -> None:
        attempt = {"run": receipt.run, "node": receipt.node, "number": receipt.number}
        for name, content in logs.items():
            self.execute(self._insert[_LOGS], attempt | {"name": name, "content": content})

    def logs(self, run: str, node: str, number: int) -> dict[str, bytes]:
        column = _LOGS.c
        query = select(column.name, column.content).where(column.run == run, column.node == node)
        return {name: bytes(content) for name, content in self.execute(query.where(column.number == number))}

    def put(self, run: str, content: bytes) -> str:
        """Store a blob, and give its digest."""
        digest = digest_of(content)
        self.execute(self._insert[_BLOBS], {"run": run, "digest": digest, "content": content})
        return digest

    def get(self, run: str, digest: str) -> bytes:
        for (content,) in self.execute(select(_BLOBS.c.content).where(_BLOBS.c.run == run, _BLOBS.c.digest == digest)):
            return bytes(content)
        raise EngineError(f"the ledger has no blob {digest}")

    def pack(self, run: str, content: bytes) -> str:
        """JSON in the form that a receipt keeps: as it is, or as a blob's digest when it is large."""
        return content.decode() if len(content) <= _INLINE_BYTES else self.put(run, content)

    def unpack(self, run: str, packed: str) -> Any:
        return None if packed == "null" else json.loads(self.get(run, packed) if is_digest(packed) else packed)
