"""The replan command, with a `kill -9` just before or just after one of the ledger's commits.

    python faulty.py before|after WHAT worker|server|both ARGUMENTS...

WHAT is a stage of the receipt of the node called `pay`, or `events` for the write that reports it verified.
"""

import os
import signal
import sys
from pathlib import Path

from replan.activities.ledger.store import Ledger
from replan.cli.main import main

when, what, victim = sys.argv[1:4]
del sys.argv[1:4]


def strike():
    Path("struck").touch()
    if victim != "worker":
        os.kill(int(Path(os.environ["REPLAN_HOME"], "temporal", "server.lock").read_text()), signal.SIGKILL)
    if victim != "server":
        os.kill(os.getpid(), signal.SIGKILL)


def around(commit, matches):
    def wrapped(self, *args):
        hit = matches(*args) and not Path("struck").exists()
        if hit and when == "before":
            strike()
        commit(self, *args)
        if hit and when == "after":
            strike()

    return wrapped


Ledger.save_all = around(Ledger.save_all, lambda batch: any((r.node, r.stage) == ("pay", what) for r in batch))
Ledger.append = around(
    Ledger.append, lambda _, entries: what == "events" and any((e.node, e.kind) == ("pay", "verified") for e in entries)
)
main()
