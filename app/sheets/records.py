"""JSON Lines, and a JSON array."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from replan.planner import limits
from replan.planner.errors import BadInput
from replan.sheets import bounds
from replan.sheets.table import LIST_COLUMN, Table

_BETWEEN = re.compile(r"[\s,\ufeff]*")
_HALF_A_PAIR = re.compile(r"[\ud800-\udfff]")
_TOO_DEEP = f"it is nested deeper than the limit of {limits.NESTING} levels"


def read(source: str, text: str, *, lines: bool) -> Table:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    values = []
    for value in _values(text):
        values.append(value)
        bounds.check(len(values))
    if len(values) == 1 and isinstance(values[0], list):
        values = values[0]
    elif len(values) == 1 and not lines:
        raise BadInput("it holds one value, not a list; save the items as a JSON array, or one on each line")
    objects = [isinstance(value, dict) for value in values]
    if not any(objects):
        return Table(source, "list", [LIST_COLUMN], [[value] for value in values])
    if not all(objects):
        raise BadInput(f"item {objects.index(False) + 1} is not an object, but item {objects.index(True) + 1} is")
    return Table(source, "records", list(dict.fromkeys(key for value in values for key in value)), values)


def _values(text: str) -> Iterator[Any]:
    decoder = json.JSONDecoder(object_pairs_hook=_object, parse_float=_finite, parse_constant=_finite)
    end = 0
    while (between := _BETWEEN.match(text, end)) and (start := between.end()) < len(text):
        try:
            if end and "\n" not in between[0] and text[start] != "{":  # 007 would be read as 0, 0 and 7.
                raise json.JSONDecodeError("more follows the value", text, start)
            value, end = decoder.raw_decode(text, start)
            _check(value, 0)
        except (ValueError, RecursionError) as error:
            line = text.count("\n", 0, start) + 1
            cause = _TOO_DEEP if isinstance(error, RecursionError) else str(error)
            if isinstance(error, json.JSONDecodeError):
                cause = f"it is not JSON: {error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
            raise BadInput(f"line {line}: {cause}") from None
        yield value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} stands twice in an object")
    return found


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a number that JSON can hold; write null, or put it in quotes")
    return number


def _check(value: Any, depth: int) -> None:
    if isinstance(value, str) and (half := _HALF_A_PAIR.search(value)):
        raise ValueError(f"{half[0]!a} is half of a character")
    if isinstance(value, dict | list):
        if depth >= limits.NESTING:
            raise ValueError(_TOO_DEEP)
        if not depth and isinstance(value, list):
            bounds.check(len(value))
        for part in [*value, *value.values()] if isinstance(value, dict) else value:
            _check(part, depth + 1)
