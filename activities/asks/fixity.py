"""The digests of a gate's files: taken at scan, and compared around each submission's checks."""

import glob
import hashlib
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from replan.activities.sandbox.layers import is_cache
from replan.planner.evidence import Fact

AS_AT_SCAN = "the gate's files as they were at scan"


def digest(workspace: Path, pattern: str) -> str:
    """Of the names and contents of the files that a glob names, so that one more is a change too."""
    whole = hashlib.sha256()
    for name in sorted(name for name in _names(workspace, pattern) if not is_cache(name)):
        with suppress(OSError):
            found = (workspace / name).stat()
            if stat.S_ISREG(found.st_mode):
                stamp = found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
                whole.update(os.fsencode(name) + b"\0" + _content(workspace / name, stamp))
    return whole.hexdigest()


def changed(workspace: Path, fixed: Mapping[str, str]) -> list[Fact]:
    return [
        Fact(pattern, AS_AT_SCAN, "changed") for pattern, known in fixed.items() if digest(workspace, pattern) != known
    ]


def _names(workspace: Path, pattern: str) -> Iterator[str]:
    for each in {pattern, f"{pattern.rstrip('/')}/**"}:
        yield from glob.iglob(each, root_dir=workspace, recursive=True, include_hidden=True)


@lru_cache(maxsize=100_000)
def _content(path: Path, _stamp: tuple[int, ...]) -> bytes:
    """No user can set a file's ctime, so the same stamp means the same content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
