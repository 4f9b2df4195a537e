"""Which changes a proposer may not make. Patterns are written as in .gitignore."""

import os
from collections.abc import Sequence
from fnmatch import fnmatchcase

from pathspec import GitIgnoreSpec

from replan.activities.sandbox.files import is_folder, printable, within
from replan.activities.sandbox.layers import Change, is_cache
from replan.planner.errors import BadInput
from replan.planner.evidence import Fact

ALWAYS_PROTECTED = (".git",)

_TESTS = (
    "tests/ test/ __tests__/ __snapshots__/ testdata/ /spec/ test_*.py tests.py *_test.* *_spec.rb *.test.* *.spec.*"
)
_RUNNERS = """
    conftest.py pytest.ini .pytest.ini pytest.toml .pytest.toml tox.ini tox.toml setup.cfg pyproject.toml noxfile.py
    .coveragerc sitecustomize.* usercustomize.* sitecustomize/ usercustomize/ *.pth **/*.dist-info/entry_points.txt
    /*.egg-info/entry_points.txt package.json .npmrc jest.config.* jest.setup.* vitest.config.* vitest.workspace.*
    vitest.setup.* .mocharc.* karma.conf.* playwright.config.* cypress.config.* .rspec phpunit.xml* **/.cargo/config*
"""
_SHADOWED = "pytest _pytest py pluggy iniconfig unittest doctest coverage tox nox"
"""`python -m` looks in the current folder first, so a module there with one of these names would run instead."""
_CI = """
    .github/ .ci/ .circleci/ .buildkite/ .gitlab/ .gitlab-ci.yml .travis.yml azure-pipelines.yml
    bitbucket-pipelines.yml Jenkinsfile .pre-commit-config.yaml
"""
_RUN_ON_SIGHT = ".envrc .mcp.json .claude/ .cursor/ .vscode/"
"""A shell, an editor or an agent runs what these name as soon as it opens the folder."""
RUNNER_SETTINGS = ("conftest.py", "pytest.ini", "pytest.toml", "tox.ini", "setup.cfg", "pyproject.toml", "pytest.py")
"""What pytest heeds at the root of a project."""
DEFAULT_PROTECTED = (
    *f"{_TESTS} {_RUNNERS} {_CI} {_RUN_ON_SIGHT}".split(),
    *(f"/{name}{ending}" for name in _SHADOWED.split() for ending in (".py", ".so", ".*.so", "/__init__.*")),
)


def is_test(path: str) -> bool:
    return _Patterns(_TESTS.split()).match(path) and not _Patterns(_RUNNERS.split()).match(path)


def violations(
    changes: Sequence[Change], protected: Sequence[str], writes: Sequence[str], always: Sequence[str]
) -> list[Fact]:
    """`writes` lifts `protected`, and never `always`."""
    guarded, fixed, writable = _Patterns(protected), _Patterns(always), _Patterns(writes)
    # The packages of an environment that did not exist before bring tests and .pth files of their own.
    installed = [f"{folder}/lib" for folder in _new_environments(changes) if not guarded.match(f"{folder}/")]

    def forbidden(change: Change, name: str) -> bool:
        link = _is_link(change)
        if fixed.match(name) or (link and fixed.lead_through(name)):
            return True
        if not (guarded.match(name) or (link and guarded.lead_through(name))):
            return False
        return not (
            any(
                writable.match(each + ending) for each in (change.path, name.rstrip("/")) for ending in _endings(change)
            )
            or (change.kind == "added" and is_folder(change.after) and writable.lead_through(name))
            or ("/site-packages/" in change.path and within(change.path, installed))
        )

    facts = []
    for change in (change for change in changes if not is_cache(change.path)):
        names = (name + ending for name in (change.path, *change.aliases) for ending in _endings(change))
        if name := next((name.rstrip("/") for name in names if forbidden(change, name)), None):
            through = "" if name == change.path else f", which changes {printable(name)}"
            facts.append(Fact(printable(change.path), "a protected path left as it is", change.kind + through))
        elif change.escapes:
            target = change.after.content if change.after and _is_link(change) else None
            actual = f"a link to {printable(target)}" if target else f"{change.kind}, which redirects a link"
            facts.append(Fact(printable(change.path), "no link that leads out of the workspace", actual))
    return facts


class _Patterns:
    def __init__(self, patterns: Sequence[str]) -> None:
        lines = [pattern[1:] if pattern.startswith("./") else pattern for pattern in patterns]
        try:
            self._spec = GitIgnoreSpec.from_lines(lines)
        except ValueError as error:
            raise BadInput(f"not a path pattern: {error}") from None
        self._parents = [line.strip("/").split("/")[:-1] for line in lines if not line.startswith(("!", "#"))]

    def match(self, path: str) -> bool:
        """A folder's path ends in a slash. A line break would stop a pattern's `**`, so it is matched as a `?`."""
        return self._spec.match_file(path.replace("\n", "?"))

    def lead_through(self, folder: str) -> bool:
        """Whether a pattern names something inside this folder, as `a/b/c` does for `a` and `a/b`."""
        names = folder.rstrip("/").split("/")
        starts = (parent[: len(names)] for parent in self._parents if len(parent) >= len(names))
        return any("**" not in start and all(map(fnmatchcase, names, start)) for start in starts)


def _is_link(change: Change) -> bool:
    return change.after is not None and change.after.type == "link"


def _endings(change: Change) -> list[str]:
    """Whether to match a change as a file, as a folder or as both. A link may stand for either."""
    types = {entry.type for entry in (change.before, change.after) if entry}
    return ([""] if types != {"folder"} else []) + (["/"] if types & {"folder", "link"} else [])


def _new_environments(changes: Sequence[Change]) -> list[str]:
    added = {change.path for change in changes if change.kind == "added"}
    return [folder for folder, name in map(os.path.split, added) if name == "pyvenv.cfg" and folder in added]
