"""The parent of each pytest or unittest that judges a proposer's work, however a command came to start it.

The code under test can exit 0 too. So the runner reports its tests, and where that report belies an exit of 0, the
watcher exits 1. In all else the command sees the runner as it would be alone.
"""

import ctypes
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from replan.activities.testing import driver
from replan.activities.testing.report import Report

_STARTUP = str(Path(__file__).with_name("startup"))
_OWN_PATH = re.compile(r"(?<![^\s;&(])PYTHONPATH=")
_PR_SET_PDEATHSIG = 1


def watched(argv: list[str], env: dict[str, str]) -> tuple[list[str], dict[str, str]]:
    """The same command, with its test runners watched. A PYTHONPATH that its words set keeps the way in."""
    start = f"import sys; sys.path += {[each for each in sys.path if each]!r}; from {__name__} import main; main()"
    path = os.pathsep.join(filter(None, (_STARTUP, env.get("PYTHONPATH"))))
    added = {driver.WATCHER: "\n".join([sys.executable, "-I", "-c", start]), "PYTHONPATH": path}
    if re.search("pytest|unittest", " ".join(argv)):
        argv = [_OWN_PATH.sub(lambda found: f"{found[0]}{shlex.quote(_STARTUP)}:", word) for word in argv]
    return argv, env | added


def main() -> None:
    place, argv = int(sys.argv[1]), sys.argv[2:]
    env = {name: value for name, value in os.environ.items() if name != driver.WATCHER}  # Tests may start runners too.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        if argv[place] == "unittest":
            argv[place] = driver.lend("unittest_main.py", Path(name), env)
        else:
            argv[place + 1 : place + 1] = ["-p", driver.lend("plugin.py", Path(name), env)]
        (events := Path(name, "report")).touch()
        code = subprocess.call(argv, env=env, close_fds=False, preexec_fn=_die_with_parent)
        with events.open("rb") as lines:
            facts = [] if code else Report(driver.new_brief(name), lines).against_success()
    for fact in facts:
        print(f"replan: exit 0 is no pass. {fact.where}: expected {fact.expected}, but {fact.actual}", file=sys.stderr)
    sys.exit(1 if facts else code if code >= 0 else 128 - code)


def _die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
