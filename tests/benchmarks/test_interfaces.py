"""The benchmark of the front doors still fits them. No time is judged."""

import subprocess
import sys

import pytest

from support.cli import ROOT


@pytest.mark.slow
@pytest.mark.sqlite
def test_each_part_gives_a_table_and_a_home_is_made_once(tmp_path):
    def run(*parts):
        command = [sys.executable, "-m", "benchmarks.interfaces", "--home", tmp_path, "--cases", "small", "--parts"]
        return subprocess.run([*command, *parts], cwd=ROOT, capture_output=True, text=True, check=True)

    first, second = run("commands", "python"), run("mcp")
    assert all(row in first.stdout for row in ("| `dossier RUN` |", "| `status(RUN)` |"))
    assert "| `run_status` |" in second.stdout
    assert ("making small" in first.stderr, "making" in second.stderr) == (True, False)
