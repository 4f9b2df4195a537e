"""Which tests pytest should find, going by the syntax trees of the test files. None of their code is run."""

import ast
import math
import os
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

_FILES = ("test_*.py", "*_test.py")
_NOT_ENTERED = ("*.egg", ".*", "_darcs", "build", "CVS", "dist", "node_modules", "venv", "{arch}", "__pycache__")
"""These two are pytest's defaults."""
_NO_TEST_OF_THAT_NAME = {"fixture", "expand", "data", "file_data", "parameterized_class", "dataclass"}
"""Decorators that make something else of it, or several tests with other names."""
_Names = dict[str, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.expr]


def expected(target: str) -> dict[str, int]:
    """The tests under a folder, a file or `file::name`, each with the least number of cases that it has.

    Raises OSError or SyntaxError.
    """
    path, _, chosen = target.partition("::")
    name, bracket, _ = chosen.partition("[")
    found = {}
    for file in _files(Path(path)):
        module = _names(ast.parse(file.read_bytes(), str(file)).body)
        for test, cases in _tests(module, module, is_unittest=False):
            if not chosen or f"{test}::".startswith(f"{name}::"):
                found[f"{os.path.relpath(file)}::{test}"] = 1 if bracket else cases
    return found


def _files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        path.stat()
        yield from [path] if path.suffix == ".py" else []
        return
    for entry in sorted(path.iterdir()):
        if not entry.is_dir():
            yield from [entry] if any(fnmatch(entry.name, each) for each in _FILES) and entry.exists() else []
        elif not any(fnmatch(entry.name, each) for each in _NOT_ENTERED) and not _is_environment(entry):
            yield from _files(entry)


def _is_environment(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()


def _names(body: list[ast.stmt]) -> _Names:
    """What a module or class defines for certain, which leaves out all that is under an `if` or a `try`."""
    names: _Names = {}
    for statement in body:
        match statement:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                names[statement.name] = statement
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                names[name] = value
            case ast.Delete(targets=targets):
                names = {name: each for name, each in names.items() if name not in map(_last_name, targets)}
    return names


def _last_name(node: ast.expr) -> str:
    node = node.func if isinstance(node, ast.Call) else node
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def _tests(names: _Names, module: _Names, is_unittest: bool) -> Iterator[tuple[str, int]]:
    if isinstance(switch := names.get("__test__"), ast.Constant) and not switch.value:
        return
    for name, node in names.items():
        if isinstance(node, ast.expr) or _NO_TEST_OF_THAT_NAME & set(map(_last_name, node.decorator_list)):
            continue
        cases = math.prod(map(_rows, node.decorator_list))
        if not isinstance(node, ast.ClassDef):
            yield from [(name, cases)] if name.startswith("test") else []
        elif not is_unittest:
            family = _family(node, module)
            members = {key: value for each in reversed(family) for key, value in _names(each.body).items()}
            is_case = any(_last_name(base).endswith("TestCase") for each in family for base in each.bases)
            if is_case or (name.startswith("Test") and not members.keys() & {"__init__", "__new__"}):
                yield from ((f"{name}::{test}", cases * more) for test, more in _tests(members, module, is_case))


def _family(first: ast.ClassDef, module: _Names) -> list[ast.ClassDef]:
    """A class, and then those of its ancestors that the same file defines."""
    family = [first]
    for member in family:
        bases = (module.get(base.id) for base in member.bases if isinstance(base, ast.Name))
        family += [base for base in bases if isinstance(base, ast.ClassDef) and base not in family]
    return family


def _rows(decorator: ast.expr) -> int:
    match decorator:
        case ast.Call(args=[_, ast.List(elts=rows) | ast.Tuple(elts=rows), *_]):
            if _last_name(decorator) == "parametrize":
                return max(1, sum(not isinstance(row, ast.Starred) for row in rows))
    return 1
