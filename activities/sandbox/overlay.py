"""A copy-on-write view of the workspace, and the layers that take what is written to it.

In its folder: `layer` takes the action's writes and `checks/layer` those of checks; `listing.json` is what the
workspace held when the action began; `journal.json` and `backups` are the commit's.
An overlay runs one command at a time.
"""

import json
import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path

from replan.activities.sandbox.bubblewrap import Bubblewrap
from replan.activities.sandbox.describe import describe
from replan.activities.sandbox.files import lstat, real, remove, save, walk, within
from replan.activities.sandbox.layers import Change, compare, tidy
from replan.activities.sandbox.links import with_links
from replan.activities.sandbox.mounts import Mounts
from replan.activities.sandbox.policy import Policy, base_environment, check_environment

__all__ = ["Change", "Overlay", "Policy", "base_environment"]


class Overlay:
    def __init__(self, bubblewrap: Bubblewrap, workspace: Path, folder: Path, policy: Policy) -> None:
        self.workspace = real(workspace)
        self.folder = real(folder)
        self.layer = self.folder / "layer"
        self.journal = self.folder / "journal.json"
        self._bubblewrap = bubblewrap
        self._policy = policy
        self._mounts = Mounts(workspace, folder, policy)
        self._checks = self.folder / "checks"
        self._listing = self.folder / "listing.json"

    def wrap(self, argv: Sequence[str], cwd: Path, env: Mapping[str, str], *, scratch: bool) -> list[str]:
        """The argv that runs a command in the view. Start it with `env`, in any folder.

        This readies the layers, so call it just before each command, and never while one runs.
        """
        check_environment(env)
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not scratch:
            remove(self._checks)  # What earlier checks wrote would hide what this action writes.
            if not self._listing.exists():
                save(self._listing, json.dumps(self.listing()))
        for owner in (self.folder, self._checks) if scratch else (self.folder,):
            (owner / "work").mkdir(parents=True, exist_ok=True)
            (owner / "layer").mkdir(exist_ok=True)
            (owner / "layer").chmod(self.workspace.stat().st_mode)
        top, *between = self._layers(scratch)
        bottom = self.workspace
        outer: list[str | Path] = []
        if within(self.folder, [self.workspace]):
            # No layer may lie inside another, but one may lie inside the folder that another is a view of.
            bottom = self.folder / "workspace"
            bottom.mkdir(exist_ok=True)
            outer = [self._bubblewrap.path, "--dev-bind", "/", "/"]
            outer += ["--overlay-src", self.workspace, "--tmp-overlay", bottom, "--"]
        overlay = [part for lower in (bottom, *between) for part in ("--overlay-src", str(lower))]
        overlay += ["--overlay", str(top), str(top.with_name("work")), str(self.workspace)]
        return [
            *self._bubblewrap.warden(self.folder, self._policy),
            *map(str, outer),
            *self._bubblewrap.isolated(self._policy),
            *self._mounts.arguments(overlay),
            *("--chdir", str(self.workspace / cwd), "--", *argv),
        ]

    def put(self, files: Mapping[str, str]) -> None:
        """Begin anew, as if an action had written these files. No link may lie on their paths."""
        self.discard()
        self.folder.mkdir(mode=0o700, parents=True)
        save(self._listing, json.dumps(self.listing()))
        for name, text in files.items():
            (self.layer / name).parent.mkdir(parents=True, exist_ok=True)
            (self.layer / name).write_bytes(text.encode(errors="replace"))
        for path in {part for name in files for part in (Path(name), *Path(name).parents)}:
            if old := lstat(self.workspace / path):
                (self.layer / path).chmod(old.st_mode)

    def trouble(self) -> str | None:
        """Why no command can run in this view, if none can. One cause is a mount point inside the workspace."""
        env = base_environment({})
        argv = self.wrap(["/bin/sh", "-c", "echo started"], self.workspace, env, scratch=True)
        try:
            done = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=30)
        except subprocess.TimeoutExpired:
            return f"{self._bubblewrap.path} did not answer in 30 seconds"
        if done.stdout == b"started\n":
            return None
        said = " ".join(done.stderr.decode(errors="replace").split())
        return said or f"{self._bubblewrap.path} exited with code {done.returncode} and did not run the command"

    def changes(self, *, scratch: bool = False) -> list[Change]:
        """How the view differs from the workspace. With `scratch`, the view is the checks': both layers together."""
        layers = self._layers(scratch)
        return with_links(compare(layers, self.workspace), layers, self.workspace, self._mounts)

    def differences(self) -> list[Change]:
        """The action's changes, without the search of the workspace that `aliases` and `escapes` take."""
        return compare(self._layers(scratch=False), self.workspace)

    def describe(self, changes: Sequence[Change], mask: Callable[[str], str] = str) -> str:
        """Call it before the commit, while the workspace still has the old text."""
        return describe(changes, self.workspace, mask)

    def discard(self) -> None:
        """Remove the layers, and with them the means to finish a commit or to take one back."""
        remove(self.journal)  # First, so that it never outlives the backups it names.
        remove(self.folder)

    def listing(self) -> dict[str, int]:
        """The inode of every path in the workspace. A deleted or moved file leaves no time stamp to go by."""
        return {name: entry.inode() for name, entry in walk(self.workspace, self._mounts.hidden)}

    def first_listing(self) -> dict[str, int]:
        """The listing from when the first action began."""
        return dict(json.loads(self._listing.read_bytes())) if lstat(self._listing) else self.listing()

    def _layers(self, scratch: bool) -> list[Path]:
        """The layers that there are, topmost first, and tidy."""
        owners = (self._checks, self.folder) if scratch else (self.folder,)
        layers = [owner / "layer" for owner in owners if os.path.isdir(owner / "layer")]
        first = cache(self.first_listing)

        def existed(layer: Path, name: str) -> bool:
            return name in first() or (layer.parent == self._checks and os.path.lexists(self.layer / name))

        for layer in layers:
            tidy(layer, self.workspace, self._mounts.hidden_inside, partial(existed, layer))
        return layers
