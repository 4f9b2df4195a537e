import os
import shutil
import signal
import sqlite3
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

import replan
from replan.activities.home import lock
from replan.activities.ledger.store import Ledger


def folder(id):
    with Ledger() as ledger:
        return ledger.home.run(ledger.run(id).key)


def owners(home):
    with closing(sqlite3.connect(home / "ledger" / "ledger.db")) as database:
        tables = {"runs": "id", "events": "run", "receipts": "run", "blobs": "run"}
        return [{id for (id,) in database.execute(f"SELECT {key} FROM {table}")} for table, key in tables.items()]


@pytest.mark.sqlite
def test_only_ended_runs_go_and_their_space_comes_back(fresh):
    for id, command in {"big": "seq 500000", "held": "true", "killed": "true", "waits": "false"}.items():
        replan.Plan(nodes={"a": {"run": command}}).run(id=id, workspace=fresh.dir)
    big, killed = folder("big").path, folder("killed").path
    (big / "work" / "work" / "deep").mkdir(parents=True)
    (big / "work" / "work").chmod(0)
    (big / "link").symlink_to(fresh.write("mine/file", "mine").parent)

    assert replan.gc().removed == []
    assert replan.gc("big", older_than="1h").kept == {"big": "it ended too recently"}
    assert [run.id for run in replan.gc(older_than=0, dry_run=True).removed] == ["big", "held", "killed"]
    with pytest.raises(replan.BadInput, match="has not ended"):
        replan.gc("big", "waits")
    assert owners(fresh.home) == [{"big", "held", "killed", "waits"}] * 4

    script = (
        "import os, replan, replan.client.gc as gc; gc.remove = lambda _: os.kill(os.getpid(), 9); replan.gc('killed')"
    )
    fresh("-c", script, program=[sys.executable], code=-signal.SIGKILL)
    assert owners(fresh.home) == [{"big", "held", "waits"}] * 4

    with lock(folder("held").driver_lock):
        done = fresh.json("gc", "--older-than", "0")
    assert [run["id"] for run in done["removed"]] == ["big"] and done["orphans"] == [f"{killed.name}.removed"]
    assert done["kept"] == {"held": "a process still holds it", "waits": "it has not ended"}
    assert owners(fresh.home) == [{"held", "waits"}] * 4 and len(list(big.parent.iterdir())) == 2
    assert done["bytes"] > 6e6 and sum(file.stat().st_size for file in (fresh.home / "ledger").iterdir()) < 5e5
    assert fresh.lines("mine/file") == ["mine"]
    assert replan.resolve("waits", "e1", run="true").status == "verified"


@pytest.mark.sqlite
def test_a_folder_of_no_run_goes_once_it_cannot_be_a_new_runs_or_another_ledgers(fresh, monkeypatch):
    from replan.client.create import create

    def left(name, old=True):
        (path := fresh.home / "runs" / name).mkdir(parents=True)
        os.utime(path, (0, 0) if old else None)

    left("0" * 16), left("1" * 16, old=False), left("not ours")
    assert replan.gc().orphans == ["0" * 16]
    assert sorted(os.listdir(fresh.home / "runs")) == ["1" * 16, "not ours"]

    monkeypatch.setenv("REPLAN_DATABASE_URL", f"sqlite:///{fresh.dir / 'other.db'}")
    with Ledger() as ledger:
        create(ledger, replan.Plan(nodes={"a": {"run": "true"}}).model, "elsewhere", fresh.dir)
    os.utime(folder("elsewhere").path, (0, 0))
    monkeypatch.delenv("REPLAN_DATABASE_URL")
    assert replan.gc().orphans == []


@pytest.mark.parametrize("age", ["30", "soon", "-1d", "", -1, "nan", "inf"])
def test_an_age_that_is_not_clear_is_refused(age):
    with pytest.raises(replan.BadInput, match="is not an age"):
        replan.gc(older_than=age)


@pytest.mark.sqlite
def test_a_full_disk_is_not_asked_for_a_copy_of_the_ledger(cli, monkeypatch):
    replan.Plan.load(cli.write("plan.yaml", "nodes: {big: {run: seq 100000}}")).run(id=cli.id)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    done = replan.gc(cli.id)
    assert [run.id for run in done.removed] == [cli.id] and "no room" in done.notes[0]
