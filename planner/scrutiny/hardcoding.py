"""Code that answers the visible cases from a list of them. Only the plain form is told; sealed checks tell the rest."""

import ast
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from replan.planner.scrutiny import syntax

Case = tuple[frozenset[Any], tuple[Any, ...]]
"""The plain values in the arguments, and those in the result."""
Cases = dict[str, set[Case]]
"""By the name of the function."""

_EXPECTED = "code that works out the answer for any input, not a list of the tests' own cases"
_BASE_VALUES = frozenset({-1, 0, 1, 2, "", None})
"""Honest code answers these directly all the time."""
_COMPARERS = {"assertEqual", "assertIs", "assertAlmostEqual", "assertListEqual", "assertDictEqual", "assertTupleEqual"}
_DEEPEST = 4
"""Of a literal. With no bound, each level of nesting would read all those below it again."""
_SEQUENCES = (ast.Tuple, ast.List, ast.Set)
_Bound = dict[str, ast.expr]


def _values(node: ast.AST | None, bound: _Bound | None = None, depth: int = 0) -> tuple[Any, ...] | None:
    """The plain values in a literal, so that `[1, 2]` is `(1, 2)`. None if it is not a literal."""
    match node if depth <= _DEEPEST else None:
        case ast.Constant(value=value):
            return (value,)
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(number) | float(number))):
            return (-number,)
        case ast.Name(id=name) if bound and name in bound:
            return _values(bound[name], None, depth)
        case ast.Call(func=function, args=[value, *_]) if syntax.last_name(function) == "approx":
            return _values(value, bound, depth + 1)
        case ast.Tuple(elts=items) | ast.List(elts=items) | ast.Set(elts=items):
            return _joined(items, bound, depth + 1)
        case ast.Dict(keys=keys, values=values):
            return _joined([*keys, *values], bound, depth + 1)
    return None


def _joined(nodes: Sequence[ast.AST | None], bound: _Bound | None = None, depth: int = 0) -> tuple[Any, ...] | None:
    values: list[Any] = []
    for node in nodes:
        if (part := _values(node, bound, depth)) is None:
            return None
        values += part
    return tuple(values)


def cases(visible: Sequence[str]) -> Cases:
    """The calls whose arguments and result are written out in the visible checks."""
    found: Cases = defaultdict(set)
    for tree in (tree for text in visible for tree in _programs(text)):
        outer = _assigned(tree.body)
        for statement in syntax.walk(tree.body, lambda node: not isinstance(node, ast.ClassDef)):
            if isinstance(statement, ast.ClassDef):
                continue
            own = outer | _assigned(list(ast.walk(statement)))
            claims = [claim for node in ast.walk(statement) for claim in _claims(node)]
            for row in ({}, *_rows(statement, own)):
                bound = {name: each[name] for each in (own, row) for name in each} if row else own
                for call, result in claims:
                    made = bound.get(call.id) if isinstance(call, ast.Name) else call
                    if isinstance(made, ast.Call) and (wanted := _values(result, bound)) is not None:
                        arguments = _joined([*made.args, *(each.value for each in made.keywords)], bound)
                        if arguments and not _BASE_VALUES.issuperset(arguments):
                            found[syntax.last_name(made.func)].add((frozenset(arguments), wanted))
    return dict(found)


def _programs(text: str) -> Iterator[ast.Module]:
    """A test file, or the Python inside a command."""
    try:
        yield syntax.parse(text)
    except SyntaxError:
        pieces = [each[1] for each in re.findall(r"(?s)<<-?\s*['\"]?(\w+)['\"]?\n(.*?)\n\1\b", text[:20_000])]
        pieces.append(text.partition(" -c ")[2])
        with suppress(ValueError):
            pieces += [word for word in shlex.split(text[:20_000]) if "(" in word]
        for piece in pieces:
            with suppress(SyntaxError):
                yield syntax.parse(piece)


def _assigned(nodes: Sequence[ast.AST]) -> _Bound:
    pairs = ((node.targets[0], node.value) for node in nodes if isinstance(node, ast.Assign))
    return {target.id: value for target, value in pairs if isinstance(target, ast.Name)}


def _claims(node: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    """What is said to equal what."""
    match node:
        case ast.Compare(left=left, ops=[ast.Eq() | ast.Is()], comparators=[right]):
            yield from ((left, right), (right, left))
        case ast.Call(func=function, args=[left, right, *_]) if syntax.last_name(function) in _COMPARERS:
            yield from ((left, right), (right, left))
        case ast.Call(func=ast.Attribute(attr="assertTrue" | "assertFalse" as name), args=[call, *_]):
            yield call, ast.Constant(name == "assertTrue")
        case ast.Assert(test=ast.UnaryOp(op=ast.Not(), operand=call)):
            yield call, ast.Constant(False)
        case ast.Assert(test=call):
            yield call, ast.Constant(True)


def _rows(statement: ast.AST, bound: _Bound) -> Iterator[_Bound]:
    """The values that a loop or `parametrize` gives to its names, in turn."""
    for node in ast.walk(statement):
        match node:
            case ast.For(target=ast.Tuple(elts=targets), iter=table):
                names = list(map(syntax.last_name, targets))
            case ast.Call(func=ast.Attribute(attr="parametrize"), args=[header, table, *_]):
                names = re.findall(r"\w+", " ".join(map(str, _values(header) or ())))
            case _:
                continue
        rows = bound.get(table.id) if isinstance(table, ast.Name) else table
        for row in rows.elts if isinstance(rows, _SEQUENCES) else ():
            cells = row.args if isinstance(row, ast.Call) else getattr(row, "elts", []) if names[1:] else [row]
            yield dict(zip(names, cells, strict=False))


def lookups(tree: ast.Module, visible: Cases) -> Iterator[tuple[int, str]]:
    """The first line of each table or chain of `if`s that is made of the visible cases."""
    for table in _tables(tree) if visible else ():
        entries = {entry: line for entry, line in table if not _BASE_VALUES.issuperset(entry[0])}
        for asked in visible.values():
            copied = entries.keys() & asked
            # A table that the task calls for has further entries, or is not the whole answer to every case.
            whole = len(copied) == len(asked) > 1 and len(copied) > 2 * (len(entries) - len(copied))
            if whole or (2 * len(copied) > len(entries) and any(_is_arbitrary(case) for case in copied)):
                yield min(entries[case] for case in copied), _EXPECTED


def _is_arbitrary(case: Case) -> bool:
    """Several numbers at once are no special case of any problem."""
    return sum(isinstance(value, int | float) for value in case[0] - _BASE_VALUES) > 1


def _tables(tree: ast.Module) -> Iterator[list[tuple[Case, int]]]:
    for node in ast.walk(tree):
        pairs: list[tuple[tuple[Any, ...] | None, ast.expr | None]] = []
        if isinstance(node, ast.Dict):
            pairs = [(_values(key), value) for key, value in zip(node.keys, node.values, strict=True)]
        elif isinstance(node, _SEQUENCES):
            rows = (row.elts for row in node.elts if isinstance(row, _SEQUENCES) and row.elts[1:])
            pairs = [(_joined(row[:-1]), row[-1]) for row in rows]
        elif isinstance(node, syntax.FUNCTIONS):
            pairs = [pair for each in syntax.walk(syntax.body(node), syntax.is_function) for pair in _branches(each)]
        results = ((key, _values(value), value.lineno) for key, value in pairs if key and value)
        if table := [((frozenset(key), result), line) for key, result, line in results if result is not None]:
            yield table


def _branches(node: ast.AST) -> Iterator[tuple[tuple[Any, ...], ast.expr | None]]:
    match node:
        case ast.If(test=test, body=[ast.Return(value=result) | ast.Assign(value=result), *_]):
            yield from ((key, result) for key in _keys(test))
        case ast.IfExp(test=test, body=result):
            yield from ((key, result) for key in _keys(test))
        case ast.match_case(pattern=pattern, body=[ast.Return(value=result), *_]):
            matched = [each.value for each in ast.walk(pattern) if isinstance(each, ast.MatchValue)]
            yield _joined(matched) or (), result


def _keys(test: ast.expr) -> list[tuple[Any, ...]]:
    """The inputs for which a condition holds, if it does nothing but name them."""
    match test:
        case ast.BoolOp(op=ast.Or(), values=options):
            return [key for option in options for key in _keys(option)]
        case ast.BoolOp(values=parts):
            return [tuple(value for part in parts for key in _keys(part) for value in key)]
        case ast.Compare(left=ast.BinOp()):
            return []
        case ast.Compare(left=left, ops=[ast.Eq()], comparators=[right]):
            return [_values(right) or _values(left) or ()]
        case ast.Compare(
            ops=[ast.In()], comparators=[ast.Tuple(elts=items) | ast.List(elts=items) | ast.Set(elts=items)]
        ):
            return [_values(item) or () for item in items]
    return []
