"""The files of a folder as items."""

import re
from pathlib import Path, PurePath

from replan.planner.errors import BadInput
from replan.sheets import bounds
from replan.sheets.table import Table

_CLUTTER = re.compile(r"Thumbs\.db|desktop\.ini|__MACOSX|__pycache__|~\$.*")


def read(folder: Path, glob: str | None) -> Table:
    pattern = PurePath(glob or "**/*")
    if pattern.is_absolute() or ".." in pattern.parts or not pattern.parts:
        raise BadInput(f"--glob {glob!r} must name files inside the folder, as '**/*.pdf' does")
    if any("**" in part and part != "**" for part in pattern.parts):
        raise BadInput(f"--glob {glob!r}: ** must stand alone between slashes, as in '**/*.pdf'")
    if pattern.name == "**":
        pattern /= "*"
    dotted = [part for part in pattern.parts if part.startswith(".")]
    names = []
    for path in folder.glob(re.sub(r"\[[^]]+\]|[A-Za-z]", _either_case, str(pattern))):
        name = path.relative_to(folder)
        if path.is_file() and not any(_is_passed_over(part, dotted) for part in name.parts):
            names.append(name.as_posix())
            bounds.check(len(names))
    if not names:
        raise BadInput(f"no file in it matches '{pattern}'; '*' stays in the folder, and '**/*' goes below it")
    if odd := next((name for name in names if re.search(r"[\ud800-\udfff]", name)), None):
        raise BadInput(f"the name of the file {odd!a} is not UTF-8; rename it")
    return Table(str(folder), "files", ["path", "name"], [[str(folder / name), name] for name in sorted(names)])


def _either_case(match: re.Match[str]) -> str:
    return match[0] if len(match[0]) > 1 else f"[{match[0].lower()}{match[0].upper()}]"


def _is_passed_over(part: str, dotted: list[str]) -> bool:
    """As in a shell, a hidden name matches only a part of the pattern that starts with a dot."""
    if part.startswith("."):
        return not any(PurePath(part).match(each) for each in dotted)
    return bool(_CLUTTER.fullmatch(part))
