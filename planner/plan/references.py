"""Where expressions stand in a plan."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from replan.planner.errors import Place
from replan.planner.plan.expressions import OPEN, Expr, ExpressionError, expression, template
from replan.planner.plan.model import Plan
from replan.planner.plan.selection import Generate
from replan.planner.plan.values import Model

_EXPRESSIONS = {"when", "for_each", "expr"}
_COMMANDS = {"run", "cmd", "mcp"}
_LITERAL = {"goal", "needs", "schema_", "call", "drop", "inputs", "spellings", "tool", "writes", "protect", "sandbox"}
_LITERAL |= {"models", "hints", "fixed", "hide", "allow_hosts"}
_SHELL = re.compile(r"(.*/)?(ba|da|z|k|a|fi)?sh")
_URL = re.compile(r"(?i)https?://")
_CODE_FLAG = re.compile(r"-[a-z]*c[a-z]*")


@dataclass(frozen=True)
class Site:
    """A string that is an expression, or holds some."""

    place: Place
    text: str
    whole: bool = False
    in_shell: bool = False

    def expressions(self) -> list[Expr]:
        if self.whole:
            return [expression(self.text)]
        return [part for part in template(self.text) if isinstance(part, Expr)]


def sites(value: Any, place: Place = ()) -> Iterator[Site]:
    match value:
        case str() if OPEN in value:
            yield Site(place, value)
        case list() | tuple():
            for index, item in enumerate(value):
                yield from sites(item, (*place, index))
        case dict():
            for key, item in value.items():
                yield from sites(item, (*place, key))
        case Model():
            for name in sorted(
                value.model_fields_set - (_LITERAL - {"writes"} if isinstance(value, Generate) else _LITERAL)
            ):
                yield from _field_sites(name, getattr(value, name), (*place, name.rstrip("_")))


def _field_sites(name: str, value: Any, place: Place) -> Iterator[Site]:
    if name in _EXPRESSIONS and isinstance(value, str):
        yield Site(place, value, whole=True)
    elif name in _COMMANDS and not (name == "mcp" and _URL.match(str(value))):
        for site in sites(value, place):
            yield Site(site.place, site.text, in_shell=isinstance(value, str) or _is_script(value, site))
    else:
        yield from sites(value, place)


def _is_script(arguments: tuple[str, ...], site: Site) -> bool:
    """Whether this argument is the script of `sh -c`, which is a shell string by another name."""
    before = arguments[: int(site.place[-1])]
    return bool(before and _CODE_FLAG.fullmatch(before[-1]) and any(map(_SHELL.fullmatch, before)))


def inputs_read(plan: Plan) -> Iterator[str]:
    for site in sites(plan):
        with suppress(ExpressionError):
            for found in site.expressions():
                yield from (str(path[1]) for path in found.paths if path[0] == "inputs" and path[1:])
