"""Telling a run's workspace from another folder at the same path, without putting a file in it.

A folder keeps its inode number through bind mounts and NFS, and a copy does not. But the top folders of two disks
have the same number, so a workspace that workers will use is also tagged with an extended attribute, if it takes one.
"""

import errno
import os
import secrets
import sys
from contextlib import suppress
from pathlib import Path

_ATTRIBUTE = "user.replan.workspace"


def mark_of(workspace: Path, *, tag: bool) -> str:
    if tag and sys.platform == "linux":
        with suppress(OSError):
            os.setxattr(workspace, _ATTRIBUTE, secrets.token_hex(8).encode(), os.XATTR_CREATE)
    return f"{workspace.stat().st_ino}:{_tag(workspace) or ''}"


def _tag(workspace: Path) -> str | None:
    """Empty if it has none, and None if this mount cannot tell."""
    if sys.platform != "linux":
        return None
    try:
        return os.getxattr(workspace, _ATTRIBUTE).hex()
    except OSError as error:
        return "" if error.errno == errno.ENODATA else None


def unseen(path: str, mark: str | None) -> str | None:
    """Why this process does not see the workspace that had this mark, if it does not."""
    if not os.path.isdir(workspace := Path(path)):
        return f"cannot see the workspace {workspace}"
    inode, _, tag = (mark or "").partition(":")
    if mark and (inode != str(workspace.stat().st_ino) or (tag and _tag(workspace) not in (tag, None))):
        return f"has another folder at {workspace} than the workspace that the run was started in"
    return None
