"""A short view of the workspace for a proposer. Its size does not depend on the workspace's."""

import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

_MOST_SEEN, _MOST_NAMES, _NAME_CHARS, _MOST_HEADS, _HEAD_CHARS = 3000, 24, 360, 2, 200
_MOST_ABSENT = 2
_IN_A_FOLDER = re.compile(r"""(?<=[\s"'>=])((?:\w[\w.-]{0,39}/){1,6})(?:[\w-]+(?:\.\w+)*)?(?=[\s"'\\;)])""")
_NOISE = {"__pycache__", "node_modules", "venv", "site-packages"}
_PRIVATE = re.compile(r"(?i)secret|credential|password|token(?!i[sz])|\.pem|\.key|\.env|id_rsa|id_ed25519")


def glimpse(workspace: Path, node: str, hidden: Sequence[Path]) -> dict[str, Any]:
    """Some file names, and of what the node mentions: the start of a file or two, and folders that are absent."""
    names = list(islice(names_in(workspace, hidden), _MOST_SEEN))
    stems = {name: Path(name).name.partition(".")[0] for name in names}
    names.sort(key=lambda name: (name not in node, len(stems[name]) < 3 or stems[name] not in node))
    shown: list[str] = []
    for name in names[:_MOST_NAMES]:
        if sum(map(len, [*shown, name])) <= _NAME_CHARS:
            shown.append(name)
    heads = ((name, _head(workspace / name)) for name in shown if name in node and not is_private(name))
    starts = dict(islice(((name, head) for name, head in heads if head), _MOST_HEADS))
    extras = {"starts": starts, "absent": _absent(workspace, node)}
    return {"files": shown + ["..."] * (len(shown) < len(names))} | {key: it for key, it in extras.items() if it}


def _absent(workspace: Path, node: str) -> list[str]:
    """The system's "No such file or directory" does not say which of the two, and a small model guesses the file."""
    if '"cwd":' in node:  # Its paths do not start at the workspace.
        return []
    folders = dict.fromkeys(_IN_A_FOLDER.findall(node))
    return list(islice((name for name in folders if not os.path.lexists(workspace / name)), _MOST_ABSENT))


def is_private(name: str) -> bool:
    return bool(_PRIVATE.search(name)) or not _NOISE.isdisjoint(name.split("/"))


def names_in(workspace: Path, hidden: Sequence[Path]) -> Iterator[str]:
    """Shallow ones first. A folder's name ends in a slash."""
    folders = deque([""])
    while folders:
        folder = folders.popleft()
        with suppress(OSError), os.scandir(workspace / folder) as entries:
            for entry in sorted(islice(entries, _MOST_SEEN), key=lambda entry: entry.name):
                if entry.name.startswith(".") or entry.name in _NOISE or not entry.name.isprintable():
                    continue
                if Path(entry.path).resolve() in hidden:
                    continue
                if not entry.is_dir(follow_symlinks=False):
                    yield folder + entry.name
                else:
                    folders.append(f"{folder}{entry.name}/")
                    yield folders[-1]


def _head(path: Path) -> str | None:
    with suppress(OSError, UnicodeError):
        if path.is_file() and not path.is_symlink():
            with path.open(encoding="utf-8") as file:
                # Whole lines only: masking would miss half a secret.
                text = file.read(_HEAD_CHARS + 1)
            if "\0" in text:
                return None
            text = text if len(text) <= _HEAD_CHARS else text.rpartition("\n")[0] + "\n..."
            return re.sub(r"\n\s*", "", text) if path.suffix == ".json" else text  # There, layout only costs tokens.
    return None
