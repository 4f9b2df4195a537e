"""What every prompt is made of: values, facts and checks as short plain text."""

import json
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Prompt:
    instructions: str
    question: str


def compact(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def section(heading: str, value: Any) -> str:
    items = [_item(item) for item in listed(value)]
    return f"{heading}: {items[0]}" if len(items) == 1 else "\n- ".join([f"{heading}:", *items])


def _item(value: Any) -> str:
    match value:
        case {"where": where, "expected": None, "actual": actual}:
            return f"{where}: {compact(actual)}"
        case {"where": where, "expected": expected, "actual": actual}:
            return f"{where}: expected {compact(expected)}, got {compact(actual)}"
        case {"run": str(command), **rest} | {"cmd": str(command), **rest} if not rest:
            return command
        case {"id": id, "run": str(command), **rest} if rest.keys() <= {"goal"}:
            return f"{id}: {command}"
    return compact(value)
