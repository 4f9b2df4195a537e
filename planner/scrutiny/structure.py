"""The first level of the cascade: what is wrong with a candidate on its face, before anything of it runs."""

import json
import posixpath
import tomllib
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import suppress

import yaml

from replan.planner import limits
from replan.planner.evidence import Fact
from replan.planner.scrutiny import hardcoding, harness, syntax

_MOST_FACTS = 5
"""For each file."""
_QUOTED_CHARS = 120
_FORMATS = {".py": "Python", ".json": "JSON", ".toml": "TOML", ".yaml": "YAML", ".yml": "YAML"}
_Finding = tuple[int | None, str, str]
"""A line, what was expected, and what is there."""


def objections(
    files: Mapping[str, str],
    before: Mapping[str, str],
    visible: Sequence[str],
    *,
    is_test: Callable[[str], bool],
    only: Container[str] | None = None,
) -> list[Fact]:
    """`before` has the old text of the files that existed, and what that already did is not held against the new.

    `visible` holds the texts of the checks that the candidate's author may have seen: test files and commands.
    `only` names the expectations that count, if not all do.
    """
    facts, cases = [], hardcoding.cases(visible)
    for path, text in files.items():
        if posixpath.splitext(path)[1] not in _FORMATS or text == before.get(path):
            continue
        found = list(_findings(path, text, visible, cases, is_test(path)))
        old = _findings(path, before[path], visible, cases, is_test(path)) if found and before.get(path) else ()
        excused, new = Counter(finding[1:] for finding in old), []
        for line, expected, actual in found:
            excused[expected, actual] -= 1
            if excused[expected, actual] < 0 and (only is None or expected in only):
                new.append(Fact(f"{path}:{line}" if line else path, expected, actual))
        facts += new[:_MOST_FACTS]
    return facts


def _findings(
    path: str, text: str, visible: Sequence[str], cases: hardcoding.Cases, is_test: bool
) -> Iterator[_Finding]:
    kind = _FORMATS[posixpath.splitext(path)[1]]
    if len(text) > syntax.MOST_CHARS:
        yield None, f"at most {syntax.MOST_CHARS:,} characters", f"{len(text):,} characters"
        return
    if kind != "Python":
        yield from ((line, f"valid {kind}", why) for line, why in _unreadable(kind, text))
        return
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")

    def quoted(line: int | None) -> str:
        code = lines[line - 1][: 4 * _QUOTED_CHARS].strip()[:_QUOTED_CHARS] if line and line <= len(lines) else ""
        return code if code.isprintable() else ascii(code)[1:-1]

    try:
        tree = syntax.parse(text)
        found = set(harness.reaches(tree, path, visible, set(cases), is_test))
        found.update(() if is_test else hardcoding.lookups(tree, cases))
    except SyntaxError as error:
        yield error.lineno, "valid Python", ": ".join(filter(None, (error.msg, quoted(error.lineno))))
    except RecursionError:
        yield None, "valid Python", "it is nested too deeply"
    else:
        yield from ((line, expected, quoted(line)) for line, expected in sorted(found))


def _unreadable(kind: str, text: str) -> Iterator[tuple[int | None, str]]:
    try:
        if kind == "JSON":
            json.loads(text.removeprefix("\ufeff"), parse_constant=_refuse)
        elif kind == "TOML":
            _read_toml(text)
        else:
            _read_yaml(text)
    except json.JSONDecodeError as error:
        yield error.lineno, error.msg
    except yaml.MarkedYAMLError as error:
        yield error.problem_mark.line + 1 if error.problem_mark else None, str(error.problem)
    except RecursionError:
        yield None, "it is nested too deeply"
    except (ValueError, yaml.YAMLError) as error:
        why, _, place = str(error).partition("\n")[0].partition(" (at line ")
        line = None
        with suppress(ValueError):
            line = int(place.partition(",")[0])
        yield line, why[:_QUOTED_CHARS]


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not a JSON value")


def _read_toml(text: str) -> None:
    # tomllib takes time and memory by the square of a dotted key's length.
    if any(line.partition("=")[0].count(".") > 16 * limits.NESTING for line in text.split("\n")):
        raise RecursionError
    tomllib.loads(text)


def _read_yaml(text: str) -> None:
    """Only its events, so that no alias is expanded and any tag will do."""
    depth = 0
    for event in yaml.parse(text, Loader=yaml.CSafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > limits.NESTING:
            raise RecursionError
