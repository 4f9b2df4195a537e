"""A ledger that is put back to an earlier time never repeats an effect unasked."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from support.cli import alive, until

pytestmark = [pytest.mark.sqlite, pytest.mark.slow]

PLAN = """
    nodes:
      pay: {approve: true, run: echo pay >> log}
      ship: {needs: pay, approve: true, run: echo ship >> log}
"""


def copy_database(source, target):
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)


def stop_server(cli):
    pid = cli.server_pid()
    (cli.home / "temporal" / "users.lock").unlink()
    until(lambda: not alive(pid))


def test_a_copy_of_a_home_goes_on_only_when_a_person_vouches_for_it(fresh, tmp_path):
    fresh.run(PLAN, code=3)
    stop_server(fresh)
    shutil.copytree(fresh.home, tmp_path / "backup")
    shutil.rmtree(fresh.home)
    shutil.copytree(tmp_path / "backup", fresh.home)
    assert "--restored" in fresh("resolve", fresh.id, "e1", "--approve", code=2).stderr
    assert "--restored" in fresh("resume", "--detach", code=2).stderr
    fresh("resume", fresh.id, "--restored", code=3)
    fresh.resolve("e1", "--approve", code=3)
    assert fresh.lines("log") == ["pay"]


def test_a_ledger_that_is_behind_its_workflow_stops_the_run_until_it_is_whole(fresh, tmp_path):
    ledger = fresh.home / "ledger" / "ledger.db"
    fresh.run(PLAN, code=3)
    copy_database(ledger, tmp_path / "old.db")
    fresh.resolve("e1", "--approve", code=3)
    copy_database(ledger, tmp_path / "new.db")

    copy_database(tmp_path / "old.db", ledger)
    assert "lost the latest history" in fresh("resume", fresh.id, code=70).stderr
    copy_database(tmp_path / "new.db", ledger)
    fresh("resume", fresh.id, code=3)
    copy_database(tmp_path / "old.db", ledger)
    assert fresh.json("cancel", fresh.id)["status"] == "aborted"
    assert fresh.lines("log") == ["pay"]


def test_a_lane_whose_receipts_were_lost_is_not_run_again(fresh, tmp_path):
    ledger = fresh.home / "ledger" / "ledger.db"
    slow = "echo ship >> log; until [ -e go ]; do sleep 0.05; done"
    fresh.run(PLAN.replace("echo ship >> log", f"'{slow}'"), code=3)
    copy_database(ledger, tmp_path / "old.db")
    fresh.resolve("e1", "--approve", code=3)
    shipping = fresh.start("resolve", fresh.id, "e2", "--approve")
    until(lambda: "ship" in fresh.lines("log") and fresh.status()["nodes"]["ship"]["state"] == "executing")
    shipping.kill()
    fresh.write("go", "")
    copy_database(tmp_path / "old.db", ledger)
    assert "lost the latest history" in fresh("resume", fresh.id, code=70).stderr
    assert fresh.lines("log") == ["pay", "ship"]
