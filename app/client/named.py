"""The files that a node names: the code that it runs, and whatever else its commands and its `context` mention."""

import glob
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from itertools import islice
from pathlib import Path
from string import Template

from replan.activities.processes.calls import Functions, is_importable
from replan.activities.proposers.glimpse import names_in
from replan.activities.sandbox.layers import is_cache
from replan.activities.sources import Sources
from replan.planner.plan import checks
from replan.planner.plan.actions import Action
from replan.planner.plan.model import Node
from replan.planner.plan.tools import FunctionTool, Tools
from replan.planner.scrutiny.scripts import commands_of, mentioned

Command = str | tuple[str, ...]
_MOST_IN_A_FOLDER = 5000


@dataclass
class Named:
    code: set[str] = field(default_factory=set)
    """Files, from the workspace's root. A function that has no file stands here under its own name."""
    others: set[tuple[str, ...]] = field(default_factory=set)
    """The files that each other word stands for. They may be what it reads, or what it writes."""

    def add(self, other: "Named") -> None:
        self.code |= other.code
        self.others |= other.others


def _is_inside(path: str) -> bool:
    return path != "." and not path.startswith(("/", ".."))


class Finder:
    """The files in `known` are given even if they are gone."""

    def __init__(
        self, workspace: Path, folders: Sequence[str], tools: Tools, functions: Functions, known: Collection[str] = ()
    ) -> None:
        self._workspace, self._tools, self._functions, self._known = workspace, tools, functions, known
        self._sources = Sources(workspace, folders, known=known)
        self._is_file = self._sources.exists
        self._command, self._function = cache(self._of_command), cache(self._of_function)
        self._files = cache(self._matches)

    def of(self, node: Node, others: Iterable[Action], fill: Callable[[str], str] = str) -> Named:
        """For the node's checks, its action and these `others` that stand in for it. `fill` fills a template."""
        named, score = Named(), node.score

        def command(line: Command, cwd: str | None, env: dict[str, str] | None) -> None:
            given = (node.env or {}) | (env or {})
            if isinstance(line, str):
                used = Template(line).get_identifiers() if given else ()
                line = Template(line).safe_substitute({name: fill(given[name]) for name in used if name in given})
            named.add(self._command(line if isinstance(line, str) else tuple(map(fill, line)), fill(cwd or "")))

        for action in (node, *others):
            tool = self._tools.get((action.tool or "").partition(".")[0])
            if action.run:
                command(action.run, action.cwd or node.cwd, action.env)
            elif function := tool.call if isinstance(tool, FunctionTool) else action.call:
                named.add(self._function(function))
                texts = (os.path.normpath(fill(it)) for it in (action.with_ or {}).values() if isinstance(it, str))
                named.others.update((path,) for path in texts if _is_inside(path) and self._is_file(path))
            elif tool and not isinstance(tool, FunctionTool) and not tool.url:
                command(tool.mcp, None, tool.env)
            elif how := action.generate:
                shown = how.writes if how.context is None else how.context
                named.code.update(path for each in shown for path in self._files(os.path.normpath(fill(each))))
        for check in (*node.post, *node.sealed, *node.review):
            if isinstance(check, checks.CallCheck):
                named.add(self._function(check.call))
            elif isinstance(check, checks.CommandCheck | checks.TestsCheck):
                for line in commands_of(check):
                    command(line, None, check.env)
        if score and score.cmd:
            command(score.cmd, None, score.env)
        elif score:
            named.add(self._function(score.call))
        return named

    def _of_command(self, line: Command, cwd: str) -> Named:
        def groups(words: Iterable[str]) -> set[tuple[str, ...]]:
            return {files for word in words if (files := self._files(word))}

        run = self._sources.of_command(line, cwd)
        words = mentioned(checks.CommandCheck.model_construct(cmd=line))
        inside = (os.path.normpath(os.path.join(cwd, word)) for word in words)
        # A folder that is run, such as the tests, is code only as far as nothing writes into it.
        folders = {path for path in run if os.path.isdir(os.path.join(self._workspace, path))}
        others = groups(word for word in (*inside, *folders) if _is_inside(word))
        if "pytest" in line:
            tests = [path for group in others or groups(["tests"]) for path in group if path.endswith(".py")]
            others |= {(path,) for path in self._sources.with_loaded(tests)}
        return Named({path for path in run - folders if self._is_file(path)}, others)

    def _of_function(self, name: str) -> Named:
        if is_importable(name):
            return Named(set(filter(self._is_file, self._sources.of_function(name))))
        file = getattr(getattr(self._functions.get(name), "__code__", None), "co_filename", "")
        if not os.path.isfile(file):
            return Named({name})
        return Named(self._sources.with_loaded([os.path.relpath(os.path.realpath(file), self._workspace)]))

    def _matches(self, word: str) -> tuple[str, ...]:
        """The files that a path, a folder or a glob stands for."""
        if self._is_file(word):
            return (word,)
        if not word.isprintable() or not (glob.has_magic(word) or os.path.isdir(os.path.join(self._workspace, word))):
            return ()
        found = islice(self._within(word), _MOST_IN_A_FOLDER)
        gone = (path for path in self._known if fnmatchcase(path, word) or path.startswith(f"{word}/"))
        return tuple(sorted({*(os.path.normpath(path) for path in found if not is_cache(path)), *gone}))

    def _within(self, word: str) -> Iterator[str]:
        for path in glob.iglob(word, root_dir=self._workspace, recursive=True):
            if self._is_file(path):
                yield path
            else:
                yield from (f"{path}/{name}" for name in names_in(self._workspace / path, ()) if name[-1] != "/")
