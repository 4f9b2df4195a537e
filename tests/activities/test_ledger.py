import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from replan.activities.home import Home, lock
from replan.activities.ledger import database, tables
from replan.activities.ledger.store import Ledger, Receipt
from replan.activities.processes.control import Fenced
from replan.client.create import create
from replan.planner.errors import BadInput
from replan.planner.plan.model import Plan
from replan.planner.run.messages import Entry


def test_the_migrations_make_the_tables_that_the_models_describe():
    with database.open_database(Home.current()).connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "replan_version"})
        assert compare_metadata(context, tables.Table.metadata) == []
        assert context.get_current_revision() == database.REVISION
        setting, durable = (
            ("PRAGMA synchronous", 2) if connection.engine.name == "sqlite" else ("SHOW synchronous_commit", "on")
        )
        assert connection.exec_driver_sql(setting).scalar() == durable


def test_a_second_write_is_harmless():
    with Ledger() as ledger:
        first = [Entry(1, 1.0, None, "status", {"status": "running"})]
        ledger.append("r", first)
        ledger.append("r", [Entry(1, 2.0, "a", "ready", {})])
        assert ledger.entries("r") == first
        ledger.save(finished := Receipt("r", "a", 1, "finished", outcome="{}"))
        with pytest.raises(Fenced):
            ledger.save(Receipt("r", "a", 1, "started"))
        assert ledger.receipt("r", "a", 1) == finished


def test_of_many_threads_one_claims_a_receipt_and_one_takes_it_over():
    with Ledger() as ledger, ThreadPoolExecutor(12) as threads:
        claims = [Receipt("r", "a", 1, "claimed", owner=f"w{n}") for n in range(12)]
        assert sum(threads.map(ledger.claim, claims)) == 1
        first = ledger.receipt("r", "a", 1)
        started = replace(first, stage="started")
        ledger.save(started)
        assert not ledger.take_over(first, replace(first, owner="late", epoch=1)), "its owner has written since"
        rivals = [replace(started, owner=f"x{n}", epoch=1) for n in range(12)]
        assert sum(threads.map(lambda taken: ledger.take_over(started, taken), rivals)) == 1
        with pytest.raises(Fenced):
            ledger.save(replace(started, stage="finished", outcome="{}"))
        ledger.save(replace(ledger.receipt("r", "a", 1), stage="finished", outcome="{}"))


def test_awkward_values_come_back_as_they_were(tmp_path):
    odd = {"nul": "a\0b", "big": 2**80, "small": 5e-324, "wide": "\U0001f600"}
    entries = [Entry(n, 1798885313.123456, "é", "note", odd) for n in range(1, 2501)]
    with Ledger() as ledger:
        run = create(ledger, Plan(goal="a\0b", nodes={"a": {"run": "true"}}), "r", tmp_path).run
        ledger.append("r", entries)
        assert ledger.entries("r") == entries
        assert ledger.get("r", ledger.put("r", bytes(range(256)))) == bytes(range(256))
        assert Plan.model_validate_json(ledger.get("r", run.plan)).goal == "a\0b"
        assert (ledger.entries("r", node="\0"), ledger.key_of("\0")) == ([], None)
        with pytest.raises(BadInput, match="no run"):
            ledger.run("r\0")


def test_a_transaction_is_whole_or_nothing():
    with Ledger() as ledger:
        with pytest.raises(KeyError), ledger.transaction():
            ledger.save(Receipt("r", "a", 1, "started"))
            raise KeyError
        assert ledger.receipt("r", "a", 1) is None


def test_a_ledger_from_a_newer_version_is_refused():
    with Ledger() as ledger:
        ledger.execute(text("UPDATE replan_version SET version_num = '9999'"))
        with pytest.raises(BadInput, match="newer replan"):
            Ledger()
        assert ledger.execute(text("SELECT version_num FROM replan_version")) == [("9999",)]


@pytest.mark.sqlite
def test_a_newer_file_is_left_byte_for_byte_even_with_a_log_that_a_crash_left(tmp_path):
    with Ledger() as ledger:
        folder = ledger.home.path / "ledger"
    writer = sqlite3.connect(folder / "ledger.db")
    with writer:
        writer.execute("UPDATE replan_version SET version_num = '9999'")
    crashed = shutil.copytree(folder, tmp_path / "crashed" / "ledger")
    writer.close()
    for each, names in ((folder, ["ledger.db"]), (crashed, ["ledger.db", "ledger.db-wal"])):
        before = [(each / name).read_bytes() for name in names]
        with pytest.raises(BadInput, match="newer replan"):
            Ledger(Home(each.parent))
        assert [(each / name).read_bytes() for name in names] == before


@pytest.mark.sqlite
def test_a_file_that_another_machine_has_open_is_refused():
    with Ledger() as ledger:
        assert ledger.execute(text("PRAGMA fullfsync")) == [(1,)]
    another = ledger.home.path / "ledger/ledger.db-machines/another.lock"
    with lock(another, shared=True), pytest.raises(BadInput, match="another machine"):
        Ledger()
    with Ledger() as ledger:
        assert ledger.runs() == []
