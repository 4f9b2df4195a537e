"""Digests that are equal for duplicates. In doubt two things differ, since that costs only a second check."""

import ast
import hashlib
import json
import re
from collections import Counter
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from functools import reduce
from itertools import count, product
from operator import getitem
from typing import Any

from replan.planner.plan.actions import Action
from replan.planner.plan.expressions import Expr, ExpressionError, expression, template
from replan.planner.plan.model import Bridge, Node
from replan.planner.plan.references import sites
from replan.planner.recovery.quarantine import signature
from replan.planner.scrutiny import syntax

_SEES_ITSELF = re.compile(
    r"\b(locals|vars|eval|exec|inspect|_getframe|[ft]b?_(locals|code|frame|lineno)|(gi|cr|ag)_frame|__code__|"
    r"linecache|traceback|NameError|UnboundLocalError)\b|\bdir\s*\(\s*\)|\.query\b"
)
_READS_DOCSTRINGS = re.compile(r"__doc__|>>>|\b(doctest|pydoc|docopt|getdoc)\b|\bhelp\s*\(")
_DIRECTIVE = re.compile(r"\A#!.*|#\s*(?:type:|noqa|pragma|pylint:|pyright:|mypy:|ruff:|nosec).*")
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
_CEL_TOKEN = re.compile(
    r"""(?<![\w.])nodes\s*(?:\.\s*(\w+)|\[\s*"([^"\\]*)"\s*\]|\[\s*'([^'\\]*)'\s*\])"""
    r"""|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\w+|\S"""
)


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def identity(files: Mapping[str, str], output: Any) -> str:
    """Python by its syntax tree, JSON and the answer by value, and other text as it is."""
    documented = any(map(_READS_DOCSTRINGS.search, files.values()))
    return _digest([{path: _essence(path, text, documented) for path, text in files.items()}, _value(output)])


def _essence(path: str, text: str, documented: bool) -> Any:
    with suppress(SyntaxError, ValueError, RecursionError):
        if path.endswith(".json"):
            return ["json", _digest(_value(json.loads(text)))]
        if path.endswith(".py") and not _SEES_ITSELF.search(text):
            tree = syntax.parse(text)
            _normalise(tree, documented)
            return ["python", ast.dump(tree), _DIRECTIVE.findall(text)]
    return ["text", text]


def _value(value: Any) -> Any:
    match value:
        case float() if value.is_integer():
            return int(value)
        case dict():
            return {key: _value(item) for key, item in value.items()}
        case list() | tuple():
            return [_value(item) for item in value]
    return value


def _normalise(tree: ast.Module, documented: bool) -> None:
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant):
            node.kind = None
    for node in () if documented else syntax.walk([tree], _may_use_docstrings):
        if isinstance(node, _DOCUMENTED) and not _may_use_docstrings(node) and ast.get_docstring(node) is not None:
            del node.body[0]
    for function in filter(syntax.is_function, syntax.walk([tree], syntax.is_function)):
        if not any(isinstance(node, ast.ClassDef) for node in ast.walk(function)):  # Its variables are attributes.
            _rename(function, {}, (f"#{number}" for number in count()))


def _may_use_docstrings(node: ast.AST) -> bool:
    """A decorator or a base class may turn one into a help text or a schema."""
    return any(getattr(node, field, None) for field in ("decorator_list", "bases", "keywords"))


def _rename(node: ast.AST, names: dict[str, str], fresh: Iterator[str]) -> None:
    """Number the local variables in the order that they are bound."""
    parts = list(ast.iter_child_nodes(node))
    inner, outside = names, set(parts)
    if isinstance(node, ast.Name):
        node.id = names.get(node.id, node.id)
    elif isinstance(node, syntax.FUNCTIONS):
        inner, outside = names | _locals(node, fresh), outside - set(syntax.body(node))
    elif isinstance(node, _COMPREHENSIONS):
        first = node.generators[0]
        parts = [*ast.iter_child_nodes(first), *(part for part in parts if part is not first)]
        inner = names | {name: next(fresh) for name in _stored([each.target for each in node.generators])}
        outside = {first.iter}
    for part in parts:
        _rename(part, names if part in outside else inner, fresh)


def _stored(roots: list[Any]) -> list[str]:
    """The variables that this scope binds. In a class, `__a` has a second spelling, so such names are left alone."""
    nodes = syntax.walk(roots, lambda node: syntax.is_function(node) or isinstance(node, ast.comprehension))
    bound = (node.id for node in nodes if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load))
    return [name for name in dict.fromkeys(bound) if "__" not in name]


def _locals(function: syntax.Function, fresh: Iterator[str]) -> dict[str, str]:
    """A name that is also spelt as anything but a variable, such as a parameter or an import, stays as it is."""
    fixed: set[str] = set()
    for node in ast.walk(function):
        if isinstance(node, ast.Global | ast.Nonlocal):
            fixed.update(node.names)
        elif not isinstance(node, ast.keyword):
            spelt = (getattr(node, field, None) for field in ("arg", "name", "asname", "rest"))
            fixed.update(name.partition(".")[0] for name in spelt if isinstance(name, str))
    return {name: next(fresh) for name in _stored(syntax.body(function)) if name not in fixed}


def shape(bridge: Bridge, known: Container[str] = ()) -> str:
    """A plan or bridge, less its goals, its spelling and the ids of the nodes that are not `known`."""
    nested = any(node.alternatives for node in bridge.nodes.values())  # They name nodes in ways of their own.
    parts = {id: _parts(node, is_patch=id in known) for id, node in bridge.nodes.items()}
    named = {id for id, node in bridge.nodes.items() if nested or id in known or "REPLAN_NODE" in repr(node)}
    labels = {id: _digest([body, id if id in named else None]) for id, (body, _) in parts.items()}
    edges = [(id, role, other) for id, (_, links) in parts.items() for role, other in links]
    places = _canonical(labels, edges)
    linked = sorted(json.dumps([places[id], role, places.get(other, other)]) for id, role, other in edges)
    dropped = sorted({json.dumps(places.get(id, id)) for id in bridge.drop})
    return _digest([[labels[id] for id in places], linked, dropped])


def _parts(node: Node, is_patch: bool) -> tuple[str, list[tuple[str, str]]]:
    """A node with the ids taken out, and each id with the role that it had."""
    written: Any = node.model_dump(mode="json", exclude_unset=True, exclude_defaults=not is_patch)
    links = [("needs", id) for id in set(node.needs)]
    if "needs" in written:
        written["needs"] = []
    if "generate" not in written:  # There the goal is the request.
        written.pop("goal", None)
    for site in sites(node):
        with suppress(ExpressionError, LookupError):
            pieces: list[Any] = []
            for piece in [expression(site.text)] if site.whole else template(site.text):
                if isinstance(piece, Expr):
                    tokens = list(_CEL_TOKEN.finditer(piece.source))
                    ids = [token[token.lastindex] for token in tokens if token.lastindex]
                    links += [(f"{site.place} {len(pieces)} {index}", id) for index, id in enumerate(ids)]
                    pieces.append([None if token.lastindex else token[0] for token in tokens])
                else:
                    pieces.append(piece)
            reduce(getitem, site.place[:-1], written)[site.place[-1]] = "${{" + json.dumps(pieces)
    checks = [check for stage in ("pre", "post", "happened") for check in written.get(stage, ())]
    for holder, key in product([written, *written.get("fallbacks", ()), *checks], ("run", "cmd")):
        if holder.get(key) and "<<" not in holder[key]:  # In a here-document, spacing counts.
            holder[key] = signature(Action(run=holder[key]))
    return json.dumps(written, sort_keys=True), links


def _canonical(labels: dict[str, str], edges: list[tuple[str, str, str]]) -> dict[str, int]:
    """Number the nodes by what they are and what surrounds them. Of those that stay alike, one is singled out."""
    colours, kinds = labels, 0
    while True:
        around: dict[str, list[tuple[str, str, str]]] = {id: [] for id in labels}
        for id, role, other in edges:
            around[id].append(("to", role, colours.get(other, other)))
            around.get(other, []).append(("from", role, colours[id]))
        colours = {id: _digest([colours[id], sorted(around[id])]) for id in labels}
        sizes, order = Counter(colours.values()), sorted(colours, key=colours.__getitem__)
        if len(sizes) == len(colours):
            return {id: place for place, id in enumerate(order)}
        if len(sizes) == kinds:
            colours[next(id for id in order if sizes[colours[id]] > 1)] += "!"
        kinds = len(sizes)
