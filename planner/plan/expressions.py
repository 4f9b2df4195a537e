"""CEL expressions and the `${{ }}` templates that hold them: what they refer to, and what they give."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any

from pydantic_core import to_jsonable_python

from replan.planner import limits
from replan.planner.errors import nearest

OPEN = "${{"

_STRING = r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_STEP = re.compile(rf"""\s*(?:\.\s*({_NAME})\b(?!\s*\()|\[\s*(?:"([^"\\]*)"|'([^'\\]*)'|(\d+))\s*\])""")
_PATH = re.compile(rf"{_STRING}|(?<![\w.])(?P<root>{_NAME})\b(?!\s*\()(?P<steps>(?:{_STEP.pattern})*)")
_BRACE = re.compile(rf"{_STRING}|[{{}}]")
_BOUND = re.compile(rf"\.\s*(?:all|exists|exists_one|existsOne|map|filter)\s*\(\s*({_NAME})\s*,")
_LITERALS = {"true", "false", "null"}
_TYPES = {"int", "uint", "double", "bool", "string", "bytes", "list", "map", "null_type", "type"}

Path = tuple[str | int, ...]
Lookup = Callable[[Path], Any]
"""Gives the value of a root name; for `nodes`, of `("nodes", id)`."""


class ExpressionError(Exception):
    """An expression cannot be read or has no value."""


@cache
def _functions() -> dict[str, Callable[..., Any]]:
    from cel.stdlib import STDLIB_FUNCTIONS

    return STDLIB_FUNCTIONS


@dataclass(frozen=True)
class Expr:
    source: str

    @cached_property
    def _matches(self) -> list[re.Match[str]]:
        return [match for match in _PATH.finditer(self.source) if match["root"]]

    @cached_property
    def _spelt(self) -> list[Path]:
        def steps(text: str) -> Iterator[str | int]:
            for name, double, single, index in _STEP.findall(text):
                yield int(index) if index else name or double or single

        return [(match["root"], *steps(match["steps"])) for match in self._matches]

    @cached_property
    def _is_path(self) -> bool:
        return [m[0] for m in self._matches] == [self.source] and self._spelt[0][0] not in _LITERALS

    @cached_property
    def _program(self) -> Any:
        import cel

        if len(self.source) > limits.EXPRESSION_CHARS:
            raise ExpressionError(f"an expression is limited to {limits.EXPRESSION_CHARS:,} characters")
        try:
            return cel.compile(self.source)
        except ValueError as error:
            cause = str(error).rpartition("ERROR: <input>:")[2].splitlines()[0].partition(" expecting")[0]
            raise ExpressionError(f"'{self.source}' is not a CEL expression: {cause}") from None

    @cached_property
    def paths(self) -> list[Path]:
        """Each variable that it reads, with the constant keys that follow, as in `("inputs", "region")`."""
        if self._is_path:
            return self._spelt
        namespaces = {name.partition(".")[0] for name in _functions() if "." in name} | {"optional"}
        free = set(self._program.variables()) - set(_BOUND.findall(self.source)) - _TYPES - namespaces
        return [path for path in self._spelt if path[0] in free]

    def value(self, lookup: Lookup) -> Any:
        if self._is_path:
            # Passing a value along needs no CEL, which would round big integers and copy large outputs.
            return follow(self._spelt[0], lookup)
        variables: dict[str, Any] = {}
        for path in self.paths:
            if path[0] == "nodes":
                variables.setdefault("nodes", {})[path[1]] = lookup(path[:2])
            else:
                variables[str(path[0])] = lookup(path[:1])
        called = set(self._program.functions())
        functions = {name: f for name, f in _functions().items() if name.rpartition(".")[2] in called}
        try:
            import cel

            return to_jsonable_python(self._program.execute(cel.Context(variables, functions)))
        except KeyError as error:
            raise ExpressionError(f"{self.source}: there is no key {error}") from None
        except Exception as error:
            nulls = [f"{spell(path)} is null" for path in self.paths if _is_null(path, lookup)]
            cause = nulls[0] if nulls and "NoneType" in str(error) else error
            raise ExpressionError(f"{self.source}: {cause}") from None


def _is_null(path: Path, lookup: Lookup) -> bool:
    try:
        return follow(path, lookup) is None
    except ExpressionError:
        return False


def follow(path: Path, lookup: Lookup) -> Any:
    """The value at the end of a path."""
    start = 2 if path[0] == "nodes" else 1
    value = lookup(path[:start])
    for depth, key in enumerate(path[start:], start):
        in_map = isinstance(value, dict) and key in value
        if not in_map and not (isinstance(value, list) and isinstance(key, int) and key < len(value)):
            hint = nearest(str(key), value) if isinstance(value, dict) else ""
            if isinstance(value, str):
                hint = "; it is text, and `output: json` would parse it"
            raise ExpressionError(f"{spell(path[:depth])} has no {key!r}{hint}")
        value = value[key]
    return value


def spell(path: Path) -> str:
    """A path as CEL."""
    return "".join(f".{k}" if re.fullmatch(_NAME, str(k)) else f"[{k!r}]" for k in path)[1:]


@lru_cache(maxsize=4096)
def expression(source: str) -> Expr:
    return Expr(source.strip())


@lru_cache(maxsize=4096)
def template(text: str) -> tuple[str | Expr, ...]:
    """Text, split into its literal parts and its expressions."""
    parts: list[str | Expr] = []
    at = 0
    while (start := text.find(OPEN, at)) >= 0:
        depth = 0
        for token in _BRACE.finditer(text, start + len(OPEN)):
            if depth == 0 and text.startswith("}}", token.start()):
                break
            depth += {"{": 1, "}": -1}.get(token[0], 0)
        else:
            raise ExpressionError("${{ is never closed by }}")
        parts += [text[at:start], expression(text[start + len(OPEN) : token.start()])]
        at = token.start() + 2
    return tuple(part for part in (*parts, text[at:]) if part)


class _Spelt:
    text: str


class _SpeltInt(_Spelt, int):
    pass


class _SpeltFloat(_Spelt, float):
    pass


def spelt(number: float, text: str) -> float:
    """A number that goes into text as it was typed."""
    value = _SpeltInt(number) if isinstance(number, int) else _SpeltFloat(number)
    value.text = text
    return value


def as_text(value: Any) -> str:
    if isinstance(value, _Spelt):
        return value.text
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def render_text(text: str, lookup: Lookup) -> str:
    """Fill a template. What an expression gives is never read as a template again."""
    if OPEN not in text:
        return text
    return "".join(part if isinstance(part, str) else as_text(part.value(lookup)) for part in template(text))


def render(value: Any, lookup: Lookup) -> Any:
    """Fill every template in a JSON value. A string that is one expression takes that expression's type."""
    match value:
        case str() if OPEN in value:
            first, *rest = template(value)
            return first.value(lookup) if isinstance(first, Expr) and not rest else render_text(value, lookup)
        case list():
            return [render(item, lookup) for item in value]
        case dict():
            return {key: render(item, lookup) for key, item in value.items()}
    return value
