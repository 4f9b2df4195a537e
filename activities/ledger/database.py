"""Opening the ledger's database, and bringing its tables up to date."""

import os
import sqlite3
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, create_engine, event, inspect, text
from sqlalchemy.engine import URL, make_url
from sqlalchemy.exc import ArgumentError

from replan.activities.home import Home, lock
from replan.activities.ledger.machines import claim
from replan.planner.errors import BadInput

REVISION = "0004"
"""The newest migration. Knowing it saves importing Alembic on every start."""
_VERSION = "SELECT version_num FROM replan_version"
_SETTINGS = "SELECT pg_backend_pid(), current_setting('synchronous_commit'), current_setting('server_encoding')"
_PRAGMAS = (
    *("busy_timeout=60000", "journal_mode=WAL", "synchronous=FULL"),
    "fullfsync=ON",  # On macOS, a plain fsync leaves the data in the drive's cache.
    "wal_autocheckpoint=200",  # A commit that writes over the log is quicker than one that makes it longer.
    f"journal_size_limit={64 << 20}",  # Otherwise the log keeps the size of its largest transaction.
)
_CONNECTIONS = 8
_LIBPQ = {
    "client_encoding": "utf8",
    "fallback_application_name": "replan",
    # A server that vanishes without closing its connections is noticed within half a minute.
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "25000",
}


def open_database(home: Home, local: bool = False) -> Engine:
    """With `local`, the home's own file, whatever REPLAN_DATABASE_URL says."""
    shared = None if local else os.environ.get("REPLAN_DATABASE_URL")
    folder = home.folder("ledger")
    try:
        engine = _engine(make_url(shared or URL.create("sqlite", database=str(folder / "ledger.db"))))
    except (ArgumentError, ImportError, ValueError) as error:
        raise BadInput(f"REPLAN_DATABASE_URL cannot be used: {error}") from None
    # SQLite does not wait for a second process that is switching the same new file to WAL.
    with lock(folder / "schema.lock"):
        if engine.name == "sqlite":
            _peek(_file(engine.url))
        with engine.connect() as connection:
            found = _revision(connection)
        if found != REVISION:
            migrate(engine)
    return engine


def _engine(url: URL) -> Engine:
    if url.get_backend_name() == "sqlite":
        engine = create_engine(url, hide_parameters=True)
        event.listen(engine, "connect", partial(_set_up_sqlite, _file(url)))
        event.listen(engine, "close", lambda _, record: record.info["claim"].close())
        return engine
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise BadInput("REPLAN_DATABASE_URL must name a SQLite or PostgreSQL database")
    engine = create_engine(
        url.set(drivername="postgresql+psycopg", query={**_LIBPQ, **url.query}),
        hide_parameters=True,
        # A lone statement commits itself, so a worker that stalls holds no lock against its successor.
        isolation_level="AUTOCOMMIT",
        pool_size=_CONNECTIONS,
        max_overflow=0,
        pool_timeout=None,
    )
    event.listen(engine, "connect", _set_up_postgresql)
    return engine


def for_a_transaction(engine: Engine) -> Connection:
    connection = engine.connect()
    return connection if engine.name == "sqlite" else connection.execution_options(isolation_level="READ COMMITTED")


def _file(url: URL) -> Path:
    return Path(url.database or "").resolve()


def _set_up_sqlite(file: Path, connection: Any, record: Any) -> None:
    record.info["claim"] = claim(file)
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _set_up_postgresql(connection: Any, _record: Any) -> None:
    backend, commits, encoding = connection.execute(_SETTINGS).fetchone()
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise BadInput(f"the ledger's database has the encoding {encoding}, which cannot hold all text; it needs UTF8")
    # A pooler makes up a process id. It may send each statement to another session, so nothing set on one would last.
    if pooled := backend != connection.info.backend_pid:
        connection.prepare_threshold = None
    if commits == "off" and pooled:
        raise BadInput(
            "the ledger's database has synchronous_commit off, so a crash could repeat an action; "
            "behind a connection pooler, set it with ALTER ROLE CURRENT_USER SET synchronous_commit = on"
        )
    if commits == "off":
        connection.execute("SET synchronous_commit = on")
    connection.commit()


def _peek(file: Path) -> None:
    """Refuse a newer file before it is opened for writing, which alone would fold its write-ahead log into it."""
    with claim(file), suppress(sqlite3.Error), closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as reader:
        for (found,) in reader.execute(_VERSION).fetchall():
            _refuse_newer(found)


def _refuse_newer(found: str | None) -> None:
    if found and found > REVISION:
        raise BadInput(f"the ledger is in format {found}, from a newer replan; this one reads {REVISION}")


def _revision(connection: Connection) -> str | None:
    return connection.scalar(text(_VERSION)) if inspect(connection).has_table("replan_version") else None


def migrate(engine: Engine) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", str(Path(__file__).parent / "migrations").replace("%", "%%"))
    with for_a_transaction(engine) as connection, connection.begin():
        # One process at a time, on whatever machine. SQLite's driver would also open no transaction for DDL.
        turn = "BEGIN IMMEDIATE" if engine.name == "sqlite" else "SELECT pg_advisory_xact_lock(hashtext('replan'))"
        connection.exec_driver_sql(turn)
        _refuse_newer(_revision(connection))
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
