"""Getting bubblewrap, and finding out whether a sandbox can start on this machine."""

import asyncio
import sys
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from replan.activities.home import Home
from replan.activities.programs import Program
from replan.activities.sandbox.files import real, remove
from replan.activities.sandbox.policy import Policy
from replan.planner.errors import ReplanError

BWRAP = Program("bwrap", "bubblewrap", "0.11", "REPLAN_BWRAP_BIN")
_APART = (
    "--unshare-all --unshare-user --disable-userns --cap-drop ALL --new-session --die-with-parent --hostname sandbox"
)
_STATUS_FD = "3"
"""The warden reads it."""


@dataclass(frozen=True)
class Bubblewrap:
    path: Path

    def warden(self, folder: Path, policy: Policy) -> list[str]:
        """The start of an argv that holds the rest to the policy's limits."""
        script = Path(__file__).with_name("warden.py")
        limits = (policy.memory_bytes, policy.processes, policy.file_bytes)
        return list(map(str, (real(sys.executable), "-I", "-S", script, folder, *limits)))

    def isolated(self, policy: Policy) -> list[str]:
        return [str(self.path), *_APART.split(), "--json-status-fd", _STATUS_FD, *["--share-net"] * policy.network]


@dataclass(frozen=True)
class Unavailable:
    why: str


@cache
def probe(home: Home | None = None) -> Bubblewrap | Unavailable:
    """Start a sandbox with its layers in the state folder, since not every file system can hold them."""
    if sys.platform != "linux":
        return Unavailable("The sandbox needs Linux.")
    from replan.activities.sandbox.overlay import Overlay  # It imports this module.

    try:
        bubblewrap = Bubblewrap(asyncio.run(BWRAP.path()))
        trial = Path(tempfile.mkdtemp(dir=(home or Home.current()).folder("probes")))
        try:
            (trial / "workspace").mkdir()
            trouble = Overlay(bubblewrap, trial / "workspace", trial / "layers", Policy()).trouble()
        finally:
            remove(trial)
    except (ReplanError, OSError, RuntimeError) as error:
        trouble = str(error)
    return Unavailable(f"No sandbox can start: {trouble.rstrip('.')}.") if trouble else bubblewrap
