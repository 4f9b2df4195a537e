"""Reading Python that nobody has vouched for, without running it."""

import ast
import warnings
from collections.abc import Callable, Iterable, Iterator

from replan.planner import limits

MOST_CHARS = limits.MB
"""Of one file. A syntax tree takes some hundred times the memory of its text."""
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_NAME = "<candidate>"

warnings.filterwarnings("ignore", module=_NAME)  # The compiler's remarks on a candidate are not the worker's to print.


def parse(text: str) -> ast.Module:
    """Raises SyntaxError for whatever Python would not load."""
    if len(text) > MOST_CHARS:
        raise SyntaxError(f"it has more than {MOST_CHARS:,} characters")
    try:
        source = text.encode()  # As bytes, so that a `coding` line means what it will mean in the file.
        compile(source, _NAME, "exec", dont_inherit=True)  # The parser alone allows `return` outside a function.
        return ast.parse(source, _NAME)
    except (RecursionError, MemoryError):
        raise SyntaxError("it is nested too deeply") from None
    except ValueError as error:
        raise SyntaxError(str(error)) from None


def walk(roots: Iterable[ast.AST], closed: Callable[[ast.AST], bool] = lambda _: False) -> Iterator[ast.AST]:
    """Every node in the order written, but nothing inside those that are `closed`."""
    pending = list(roots)[::-1]
    while pending:
        yield (node := pending.pop())
        if not closed(node):
            pending += list(ast.iter_child_nodes(node))[::-1]


def is_function(node: ast.AST) -> bool:
    return isinstance(node, FUNCTIONS)


def body(function: Function) -> list[ast.AST]:
    return [function.body] if isinstance(function, ast.Lambda) else list(function.body)


def last_name(node: ast.AST) -> str:
    """`c` of `a.b.c`."""
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""
