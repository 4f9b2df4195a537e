"""The homes in homes/ were left by released versions, and every later one must open and finish them."""

import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from support.cli import outputs, reasons


@pytest.mark.sqlite
@pytest.mark.parametrize("archive", sorted(Path(__file__).with_name("homes").iterdir()), ids=lambda file: file.name)
@pytest.mark.slow
def test_a_stored_home_opens_and_its_runs_finish(fresh, tmp_path, archive):
    with tarfile.open(archive) as tar:
        tar.extractall(tmp_path, filter="data")
    (tmp_path / "workspace").replace(fresh.dir)
    with closing(sqlite3.connect(fresh.home / "ledger" / "ledger.db")) as ledger, ledger:
        ledger.execute("UPDATE runs SET context = replace(context, 'WORKSPACE', ?)", [json.dumps(str(fresh.dir))[1:-1]])
    # A signing key that is set later must not lock the earlier runs out.
    fresh.env |= {"STORED_TOKEN": "a-token", "REPLAN_SIGNING_KEY": "k" * 32}
    before = fresh.lines("log")

    runs = {run["id"]: run for run in fresh.json("runs")}
    assert [runs[id]["status"] for id in ("done", "asking", "flying")] == ["verified", "waiting", "interrupted"]
    assert reasons(runs["asking"]) == [("broken", "exhausted")]
    flown = outputs(fresh.json("resume", "flying", "--restored"))
    fresh("resume", "asking", "--restored", code=3)
    assert (flown["pay"], flown["last"], flown["large"].splitlines()[2999]) == ("paid", "8", "3000")
    fresh.write("mended", "")
    assert outputs(fresh.json("resolve", "asking", "e1", "--retry"))["last"] == "8"
    assert fresh.lines("log") == [*before, "flying last", "asking broken", "asking last"]
