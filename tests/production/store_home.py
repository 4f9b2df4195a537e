"""Store a home for test_upgrade.py, as a released version leaves it. A stored home is never made again.

    python tests/production/store_home.py VENV/bin/python homes/VERSION.tar.xz

VENV has that version installed. The home holds three runs: `done` has ended, `asking` has an open escalation, and
`flying` lost its worker while a command ran, and that command has ended since.
"""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import closing
from pathlib import Path

WORKSPACE = "WORKSPACE"
"""Stands for the workspace's path in the stored ledger."""
REPLAN = "import socket; socket.gethostname = lambda: 'host'; from replan.cli.main import main; main()"
NOTE = "echo $REPLAN_RUN $REPLAN_NODE >> log"
LARGE = {"run": f"{NOTE}; seq 3000; echo $TOKEN", "env": {"TOKEN": "${{ secrets.STORED_TOKEN }}"}}
READS_LARGE = {"env": {"TEXT": "${{ nodes.large.output }}"}, "run": f'{NOTE}; tail -n 1 <<< "$TEXT" | wc -c'}
PLANS = {
    "done": {"large": LARGE},
    "asking": {
        "large": LARGE,
        "broken": {"needs": "large", "run": f"{NOTE}; test -e mended"},
        "last": {"needs": "broken"} | READS_LARGE,
    },
    "flying": {
        "large": LARGE,
        "pay": {"needs": "large", "run": f"{NOTE}; until [ -e go ]; do sleep 0.05; done; echo paid"},
        "last": {"needs": "pay"} | READS_LARGE,
    },
}


def wait_for(condition):
    while not condition():
        time.sleep(0.1)


def make(python, home, workspace):
    env = {"PATH": os.environ["PATH"], "HOME": os.environ["HOME"], "REPLAN_HOME": str(home), "STORED_TOKEN": "a-token"}
    for id, nodes in PLANS.items():
        (workspace / f"{id}.json").write_text(json.dumps({"secrets": ["STORED_TOKEN"], "nodes": nodes}))
        run = subprocess.Popen([python, "-P", "-c", REPLAN, "run", f"{id}.json", "--id", id], cwd=workspace, env=env)
        if id == "flying":
            wait_for(lambda: "flying pay" in (workspace / "log").read_text())
            time.sleep(1)
            run.kill()
        assert run.wait() == {"done": 0, "asking": 3, "flying": -signal.SIGKILL}[id]
    results = len(list(home.glob("runs/*/*/result")))
    (workspace / "go").touch()
    wait_for(lambda: len(list(home.glob("runs/*/*/result"))) > results)
    server = int((home / "temporal" / "server.lock").read_text())
    (home / "temporal" / "users.lock").unlink()  # With that, the server is stopped.
    wait_for(lambda: not Path(f"/proc/{server}/cwd").exists())


def pack(folder, archive):
    for file in folder.rglob("*.db"):
        with closing(sqlite3.connect(file, isolation_level=None)) as database:
            if file.name == "ledger.db":
                database.execute("UPDATE runs SET context = replace(context, ?, ?)", (f"{folder}/workspace", WORKSPACE))
            database.execute("VACUUM")
    with tarfile.open(archive, "w:xz") as tar:
        for file in sorted(folder.rglob("*")):
            if file.is_file() and file.suffix not in (".lock", ".log") and file.name != "port":
                assert str(folder).encode() not in file.read_bytes(), file
                entry = tarfile.TarInfo(str(file.relative_to(folder)))
                entry.size = file.stat().st_size
                with file.open("rb") as content:
                    tar.addfile(entry, content)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        (Path(name) / "workspace").mkdir()
        make(sys.argv[1], Path(name) / "home", Path(name) / "workspace")
        pack(Path(name), sys.argv[2])
