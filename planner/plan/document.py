"""YAML 1.2 or JSON text as plain values, with the line of every key.

libyaml parses. The values are built here from its events, because its own loader follows YAML 1.1
(where `no` is false), lets a repeated key win in silence, and puts no bound on aliases.
Sound JSON, as programs write their large plans, is read by `json`, and by libyaml only when a line is asked for.
"""

import json
import re
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NoReturn

import yaml

from replan.planner import limits
from replan.planner.errors import Place, PlanError, Problem
from replan.planner.plan.values import Bare, too_deep

_NULLS = {"", "~", "null", "Null", "NULL"}
_JSON_START = re.compile(r'\s*\{\s*"')
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_JSON_ONLY = re.compile(r"\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|[\x7f-\x9f\u2028\u2029\ufffe\uffff]")
TOO_LARGE = f"a plan is limited to {limits.PLAN_BYTES // limits.MB} MB, with its aliases expanded"


def _escape_for_yaml(match: re.Match[str]) -> str:
    """Respell the few things that a JSON string may hold and libyaml misreads."""
    return match[0] if match[0] == "\\\\" else "\\U{:08x}".format(ord(json.loads(f'"{match[0]}"')))


class Document:
    def __init__(self, text: str, file: str) -> None:
        self._text, self._file = text, file
        self.problems: list[Problem] = []
        """What is wrong, yet did not stop the reading."""
        self.value: Any = _sound_json(text)
        if self.value is None:
            self.value, self.problems = self._yaml.value, self._yaml.problems

    @cached_property
    def _yaml(self) -> "_Yaml":
        return _Yaml(self._text, self._file)

    def locate(self, problem: Problem) -> Problem:
        """The problem with its file, and the line of the nearest thing that was written."""
        return replace(problem, file=self._file, line=self._yaml.line_of(problem.place))


def _sound_json(text: str) -> Any:
    """What `_Yaml` would give. None for any text that it might have something to say about."""
    if _JSON_START.match(text) and len(text) <= limits.PLAN_BYTES // 2 and not _SURROGATE.search(text):
        with suppress(ValueError, RecursionError):
            value = json.loads(text, object_pairs_hook=_mapping, parse_int=Bare, parse_float=Bare, parse_constant=float)
            if not too_deep([value]) and not (
                isinstance(nodes := value.get("nodes"), dict) and len(nodes) > limits.NODES
            ):
                return value
    return None


def _mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = {key: _as_typed(value) if type(value) in (bool, list) else value for key, value in pairs}
    if len(mapping) < len(pairs):
        raise ValueError("a key stands twice")
    return mapping


def _as_typed(value: bool | list[Any]) -> Any:
    if isinstance(value, bool):
        return Bare(json.dumps(value))
    return [_as_typed(item) if type(item) in (bool, list) else item for item in value]


class _Yaml:
    def __init__(self, text: str, file: str) -> None:
        self.file = file
        self.problems: list[Problem] = []
        self._lines: dict[int, dict[str | int, int]] = {}
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._size = 0
        self._deepest = 0
        if _JSON_START.match(text):
            text = _JSON_ONLY.sub(_escape_for_yaml, text).strip("\t")
        self._next: Any = yaml.CSafeLoader(text).get_event
        try:
            self.value = self._read_stream()
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark
            line = text.splitlines()[mark.line : mark.line + 1] if mark else []
            hint = "; put quotes around a value that holds ${{ }}" if "${{" in "".join(line) else ""
            hint = "; indent with spaces, not tabs" if "".join(line).lstrip(" ").startswith("\t") else hint
            hint = "; a no-break space follows a colon, where a plain one is needed" if ":\xa0" in text else hint
            hint = "; JSON has no comments, and YAML's begin with #" if re.search(r"(?m)^\s*//", text) else hint
            hint = "; take away the Markdown fence (```)" if re.search("(?m)^```", text) else hint
            self._stop(f"not valid YAML: {error.problem}{hint}", mark.line + 1 if mark else 1)
        except yaml.reader.ReaderError as error:
            line_number = text.encode()[: error.position].count(b"\n") + 1
            self._stop(f"not valid YAML: {error.reason}; is the file saved as UTF-8?", line_number)

    def line_of(self, place: Place) -> int:
        value, line = self.value, 1
        for key in place:
            lines = self._lines.get(id(value), {})
            if key in lines:
                value, line = value[key], lines[key]
            elif key != 0:  # A single item may stand in place of a list.
                break
        return line

    def _stop(self, message: str, line: int) -> NoReturn:
        raise PlanError([*self.problems, Problem((), message, self.file, line)])

    def _read_stream(self) -> Any:
        value = None
        for event in iter(self._next, None):
            if isinstance(event, yaml.DocumentStartEvent):
                first = self._next()
                document = self._read(first, ())
                if value is not None and document is not None:
                    self._stop("a file holds one YAML document, and a second starts here", _line(first))
                value = value if document is None else document
        if value is None:
            self._stop("the file is empty", 1)
        return value

    def _read_in(self, event: Any, place: Place, key: str | int) -> Any:
        """Most values are scalars with no anchor and no tag, which need less care."""
        if type(event) is not yaml.ScalarEvent or event.anchor or event.tag:
            return self._read(event, (*place, key))
        self._grow(len(event.value) + 2, len(place) + 1, event)
        return _scalar(event)

    def _read(self, event: Any, place: Place) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                self._stop(f"*{event.anchor} names no anchor that ends before it", _line(event))
            value, size, depth = self._anchors[str(event.anchor)]
            self._grow(size, len(place) + depth, event)
            return value
        size, deepest, self._deepest = self._size, self._deepest, 0
        if event.tag and not event.tag.startswith("tag:yaml.org,2002:"):
            message = f"YAML reads '{event.tag}' as a tag; put quotes around a value that starts with !"
            self.problems.append(Problem(place, message, self.file, _line(event)))
        self._grow(len(getattr(event, "value", "")) + 2, len(place), event)
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._read_list(place)
        else:
            value = self._read_mapping(place)
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - size, self._deepest - len(place)
        self._deepest = max(deepest, self._deepest)
        return value

    def _grow(self, size: int, depth: int, event: Any) -> None:
        self._size += size
        if depth > self._deepest:
            self._deepest = depth
        if self._size > limits.PLAN_BYTES:
            self._stop(TOO_LARGE, _line(event))
        if depth > limits.NESTING:
            self._stop(f"nesting is limited to {limits.NESTING} levels", _line(event))

    def _read_list(self, place: Place) -> list[Any]:
        items: list[Any] = []
        lines = self._lines[id(items)] = {}
        while not isinstance(event := self._next(), yaml.SequenceEndEvent):
            lines[len(items)] = _line(event)
            items.append(self._read_in(event, place, len(items)))
        return items

    def _read_mapping(self, place: Place) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: list[Any] = []
        lines = self._lines[id(own)] = {}
        while not isinstance(event := self._next(), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                self._stop("a key must be plain text; put quotes around a value with {{ }}", _line(event))
            key = event.value
            self._size += len(key) + 2
            value = self._read_in(self._next(), place, key)
            if key == "<<" and not event.style:
                merged += value if isinstance(value, list) else [value]
            elif key in own:
                message = f"duplicate key '{key}', first written on line {lines[key]}"
                self.problems.append(Problem(place, message, self.file, _line(event)))
            else:
                own[key], lines[key] = value, _line(event)
            if len(own) > limits.NODES and place == ("nodes",):
                self._stop(f"a plan is limited to {limits.NODES:,} nodes", _line(event))
        for source in merged:
            if not isinstance(source, dict):
                self._stop("<< merges mappings only", _line(event))
            for key in [key for key in source if key not in own]:
                own[key], lines[key] = source[key], self._lines[id(source)][key]
        return own


def _line(event: Any) -> int:
    line: int = event.start_mark.line
    return line + 1


def _scalar(event: yaml.ScalarEvent) -> str | None:
    text: str = event.value
    if event.style or event.tag == "tag:yaml.org,2002:str":
        return text
    if text in _NULLS:
        return None
    return Bare(text) if Bare.PATTERN.fullmatch(text) else text
