"""The files that hold the code of a command, a function or a check: what its words name, and what those load."""

import ast
import os
import posixpath
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from replan.activities.sandbox.protect import RUNNER_SETTINGS
from replan.planner.plan import checks
from replan.planner.scrutiny.scripts import commands_of, named_files

PART_OF_A_CHECK = r"\.(ba|z)?sh$|check|test|verif|valid"
"""The name of a script that a check runs in order to judge, where any other may be the work that is judged."""
SCRIPT_BYTES = 1 << 18
_SHELL_SCRIPT = re.compile(r"(?i)makefile$|justfile$|\.mk$|\.(ba|z)?sh$")
_FIRST_LINE = re.compile(r"#!.*?\b(?:(?P<python>python)|(?:ba|da|z|k)?sh\b)")


class Sources:
    """Paths are from the workspace's root. One that a command or a `call` names is given whether or not it exists.

    Modules are looked for in `folders` too. A script is followed into the scripts whose names `follows` matches,
    and with `imports` into modules. The files in `known` are taken to exist.
    """

    def __init__(
        self,
        workspace: Path,
        folders: Iterable[str | Path] = (),
        *,
        follows: str = "",
        imports: bool = True,
        known: Container[str] = (),
    ) -> None:
        self._workspace, self._follows, self._known = workspace, re.compile(follows), known
        self._imports = imports
        own = (os.path.relpath(Path(each).resolve(), workspace.resolve()) for each in folders)
        self._roots = list(dict.fromkeys([*(each for each in own if "site-packages" not in each), ".", "src"]))
        self._loads: dict[str, set[str]] = {}
        self.exists = cache(self._exists)

    def of_command(self, command: str | Sequence[str], cwd: str = "") -> set[str]:
        named = {path for path, is_code in named_files(command, cwd) if is_code and path != "."}
        return self.with_loaded(named, cwd)

    def of_function(self, name: str) -> set[str]:
        return self.with_loaded(_module_files(name.partition(":")[0].removesuffix(".py"), self._roots))

    def of_check(self, check: checks.BaseCheck) -> set[str]:
        if isinstance(check, checks.CallCheck):
            return self.of_function(str(check.call))
        commands = commands_of(check)
        found = {path for command in commands for path in self.of_command(command)}
        if isinstance(check, checks.TestsCheck) or "pytest" in str(commands):
            found |= self.with_loaded([*RUNNER_SETTINGS, "tests/conftest.py"])
        return found

    def with_loaded(self, paths: Iterable[str], cwd: str = "") -> set[str]:
        """These files, and all that they import or run."""
        unread = list(found := set(paths))
        while unread:
            if (path := unread.pop()) not in self._loads:
                self._loads[path] = set(self._loaded(path, cwd))
            unread += self._loads[path] - found
            found |= self._loads[path]
        return found

    def _loaded(self, path: str, cwd: str) -> Iterator[str]:
        with suppress(OSError, SyntaxError, ValueError, RecursionError):
            if not (file := self._workspace / path).is_file():
                return
            with file.open(errors="replace") as opened:
                text = opened.read(SCRIPT_BYTES)
            interpreter = _FIRST_LINE.match(text)
            if path.endswith(".py") or (interpreter and interpreter["python"]):
                yield from self._imported(path, ast.parse(file.read_bytes())) if self._imports else ()
            elif interpreter or _SHELL_SCRIPT.search(path):
                named = _run_by(text, {cwd, posixpath.dirname(path)})
                yield from (it for it in named if self._follows.search(posixpath.basename(it)) and self.exists(it))

    def _imported(self, script: str, tree: ast.Module) -> Iterator[str]:
        above = [str(folder) for folder in Path(script).parents]
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                module, level = getattr(node, "module", None), getattr(node, "level", 0)
                for name in (f"{module}.{each.name}" if module else each.name for each in node.names):
                    folders = above[level - 1 : level] if level else {*self._roots, *above}
                    yield from filter(self.exists, _module_files(name, folders))

    def _exists(self, path: str) -> bool:
        return path in self._known or os.path.isfile(os.path.join(self._workspace, path))


def _module_files(module: str, folders: Iterable[str]) -> Iterator[str]:
    for path in folders:
        for part in re.split(r"[./]", module):
            path = posixpath.normpath(posixpath.join(path, part))
            yield from (f"{path}.py", f"{path}/__init__.py")


def _run_by(script: str, folders: Iterable[str]) -> set[str]:
    """What the text of a shell script or a Makefile runs as code, if it is run in one of these folders."""
    commands = re.sub(r"(?m)^\t[@+-]*", "", script)
    return {path for folder in folders for path, is_code in named_files(commands, folder) if is_code}
