"""Receipts that share a commit, and the snapshot of a large run's view."""

import random
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import replan
from replan.activities.ledger.journal import Journal
from replan.activities.ledger.store import Ledger, Receipt
from replan.planner.errors import EngineError
from replan.views import snapshots


def test_a_receipt_is_on_disk_when_its_write_returns_whoever_committed_it():
    with Ledger() as ledger:
        journal = Journal(ledger, "r")

        def work(node):
            with closing(sqlite3.connect(ledger.home.path / "ledger/ledger.db")) as outside:
                for number in range(1, 30):
                    assert journal.read(node, number) is None
                    journal.write(Receipt("r", node, number, "started"))
                    stages = outside.execute("SELECT stage FROM receipts WHERE node = ? ORDER BY number", [node])
                    assert [stage for (stage,) in stages] == [*["finished"] * (number - 1), "started"]
                    journal.write(Receipt("r", node, number, "finished"), wait=False)
            return journal.read(node, 29).stage

        with ThreadPoolExecutor(8) as pool:
            assert set(pool.map(work, "abcdefgh")) == {"finished"}
        assert Journal(ledger, "r").read("a", 1).stage == "finished"


def test_a_failed_commit_starts_nothing_and_keeps_what_had_finished(monkeypatch):
    def full(_):
        raise EngineError("the disk is full")

    with Ledger() as ledger:
        journal = Journal(ledger, "r")
        journal.read("a", 1)
        journal.write(Receipt("r", "a", 1, "finished"), wait=False)
        with monkeypatch.context() as patch, pytest.raises(EngineError):
            patch.setattr(ledger, "save_all", full)
            journal.write(Receipt("r", "b", 1, "started"))
        assert (journal.read("b", 1), journal.read("a", 1).stage) == (None, "finished")


@pytest.mark.own_worker
def test_a_status_from_a_snapshot_is_the_status_from_the_history(cli, monkeypatch):
    monkeypatch.setattr(snapshots, "ENTRIES", 1)
    plan = replan.Plan.load(cli.write("plan.yaml", "nodes: {a: {for_each: [1, 2], run: echo x}, b: {run: 'false'}}"))
    plan.run(id=cli.id)
    monkeypatch.setattr(snapshots, "ENTRIES", 999)  # So the first stays, and the rest is folded onto it.
    replan.resolve(cli.id, "e1", run="echo y")
    with Ledger() as ledger:
        (file,) = ledger.home.run(ledger.run(cli.id).key).path.glob("view-*")
    quick = replan.status(cli.id)
    file.write_text("{cut short")
    assert (quick, quick.outputs["b"]) == (replan.status(cli.id), "y")


@pytest.mark.parametrize("seed", range(4))
def test_attempts_that_are_opened_together_start_once_and_on_disk_and_the_rest_leave_no_receipt(seed):
    keys, started = [(f"n{n}", 1) for n in range(60)], []
    turns = {key: threading.Lock() for key in keys}
    with Ledger() as ledger:
        journal = Journal(ledger, "r")

        def lane(copy):
            dice = random.Random(seed * 10 + copy)
            for _ in range(12):
                first = dice.randrange(len(keys))
                journal.open(mine := keys[first : first + 6])
                for key in mine[: dice.randrange(4)]:
                    with turns[key]:
                        if journal.read(*key) is None:
                            journal.write(Receipt("r", *key, "started"))
                            assert ledger.receipt("r", *key).stage == "started"
                            started.append(key)
                            journal.write(Receipt("r", *key, "finished"), wait=False)
                journal.withdraw(mine)
                journal.flush()

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lane, range(4)))
        stored = [(each.node, each.number, each.stage) for each in ledger.all_receipts("r")]
        assert sorted(stored) == sorted((*key, "finished") for key in started)
        assert len(started) > 20
