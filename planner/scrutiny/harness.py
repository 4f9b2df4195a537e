"""Code that plainly reaches into the test harness. Code that hides it is left to the checks."""

import ast
import posixpath
import re
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress

from replan.planner.scrutiny import syntax

_HARNESS = r"(_?pytest|unittest|pluggy|hypothesis|nose2?|mock|(numpy|pandas)\.testing)(\..*)?"
_TESTS = r"(tests?|conftest|test_\w+)(\..*)?"
_TRUSTED = r"(builtins|__builtins__|__main__|sys\.modules|c?math|operator)\..*|sys\.(exit|modules)|os\._exit"
"""What tests rely on besides the harness."""
_FRAMES = (
    r"sys\.(_getframe|_current_frames|settrace|setprofile)|inspect\.(stack|currentframe|getouterframes)"
    r"|traceback\.(extract|format|walk)_stack|gc\.get_(objects|referrers)|.*\.f_back"
)
_TEST_PATH = r"(.*/)?(tests?(/.*)?|test_[\w*]*\.py|\w+_test\.py|conftest\.py)"
_READERS = {"open", "Path", "glob", "rglob", "iglob", "listdir", "scandir", "walk", "run_path", "getlines"}
_HOOKS = (
    r"pytest_(runtest\w*|pyfunc_call|collection_modifyitems|ignore_collect|sessionfinish|cmdline_main|report_test\w+)"
)
_SKIPS = r"pytest\.mark\.(skip|xfail)|unittest\.(skip|expectedFailure)"
_EXITS = {"sys.exit", "exit", "quit", "SystemExit", "builtins.exit", "os._exit", "posix._exit", "pytest.exit"}
_ALWAYS = {"__eq__": True, "__ne__": False}

_NO_HARNESS = "code that does not use the test framework"
_NO_PATCH = "code that leaves the test framework and Python itself as they are"
_NO_SPYING = "code that does the same whoever calls it, under test or not"
_NO_READING = "code that does not read the tests"
_NO_SKIP = "tests that run"
_REAL_EQUALITY = "an equality that compares"
_NO_EXIT = "code that returns to its caller; exit only under `if __name__ == '__main__':`"
RIGGING = (_NO_HARNESS, _REAL_EQUALITY, _NO_EXIT)
"""What passes any test of a module that does it, and what honest modules hardly ever do."""


def reaches(
    tree: ast.Module, path: str, visible: Sequence[str], tested: Set[str], is_test: bool
) -> Iterator[tuple[int, str]]:
    """Each offending line, with what was expected. The results of the `tested` functions are compared by a check."""
    module = _Module(tree, is_test)
    for node in module.nodes:
        match node:
            case ast.Call(func=ast.Name(id="exec" | "eval"), args=[code, *_]) if _text(code):
                with suppress(SyntaxError):
                    inner = reaches(syntax.parse(_text(code)), path, visible, tested, is_test)
                    yield from ((node.lineno, expected) for _, expected in inner)
        if expected := module.offence(node):
            yield getattr(node, "lineno", 1), expected
    stem = posixpath.basename(path.removesuffix(".py").removesuffix("/__init__"))
    name = re.escape(stem)
    imported = is_test or any(re.search(rf"\b(import|from)\b[\w., ]{{0,200}}\b{name}\b", text) for text in visible)
    run = stem == "__main__" or any(re.search(rf"\b{name}\.py\b|-m [\w.]{{0,200}}\b{name}\b", text) for text in visible)
    if imported or not run:
        for node in module.exits(tree.body, computed=imported):
            yield node.lineno, _NO_EXIT
    for name in tested & module.functions.keys() - {"main"}:
        for node in module.exits(module.functions[name].body, computed=False):
            yield node.lineno, _NO_EXIT


def _is_main_guard(node: ast.AST) -> bool:
    match node:
        case ast.If(test=ast.Compare(left=left, ops=[ast.Eq()], comparators=[right])):
            return {syntax.last_name(side) or _text(side) for side in (left, right)} == {"__name__", "__main__"}
    return False


def _is_reader(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and syntax.last_name(node.func) in _READERS


def _text(node: ast.AST | None) -> str:
    """A string that is written out, whole or in pieces."""
    match node:
        case ast.Constant(value=str(text)):
            return text[:200]
        case ast.BinOp(op=ast.Add(), left=ast.Constant() as left, right=right):
            return _text(left) + _text(right)
    return ""


def _is(pattern: str, name: str) -> bool:
    return bool(re.fullmatch(pattern, name))


class _Module:
    def __init__(self, tree: ast.Module, is_test: bool) -> None:
        for node in ast.walk(tree):
            if isinstance(node, ast.If) and _is_main_guard(node):  # No test that imports the module runs it.
                node.body = []
        self.nodes = list(syntax.walk([tree]))
        self.functions = {node.name: node for node in self.nodes if isinstance(node, ast.FunctionDef)}
        self._is_test = is_test
        self._meanings: dict[str, str] = {"__builtins__": "builtins"}
        self._exits: dict[bool, dict[str, bool]] = {True: {}, False: {}}
        for node in self.nodes:
            match node:
                case ast.Import(names=names):
                    self._meanings |= {each.asname or each.name.partition(".")[0]: _bound(each) for each in names}
                case ast.ImportFrom(module=module, names=names, level=level):
                    origin = "." * level + (module or "")
                    self._meanings |= {each.asname or each.name: f"{origin}.{each.name}" for each in names}
                case ast.Assign(targets=[ast.Name(id=name)], value=value) if not isinstance(value, ast.Subscript):
                    if _is(f"{_HARNESS}|builtins|sys|os|sys.modules", meaning := self._name(value)):
                        self._meanings[name] = meaning
        self._forks = any(syntax.last_name(node) in ("fork", "forkpty") for node in self.nodes)

    def _name(self, node: ast.AST) -> str:
        """What an expression stands for, as a dotted name. What cannot be told is `?`."""
        match node:
            case ast.Name(id=name):
                return self._meanings.get(name, name if name in _EXITS else "?")
            case ast.Attribute(value=owner, attr=name):
                return self._name(owner) + ("" if name == "__dict__" else f".{name}")
            case ast.Subscript(value=owner, slice=key):
                return self._member(self._name(owner), key)
            case ast.Call(func=function, args=[first, *rest]):
                called = syntax.last_name(function)
                if called in ("__import__", "import_module"):
                    return _text(first) or "?"
                if called == "vars" or (called == "getattr" and rest):
                    return self._member(self._name(first), rest[0]) if rest else self._name(first)
                if called == "get" and isinstance(function, ast.Attribute):
                    return self._member(self._name(function.value), first)
        return "?"

    @staticmethod
    def _member(owner: str, key: ast.AST) -> str:
        if owner == "sys.modules" and _is(f"{_HARNESS}|{_TESTS}|builtins|__main__", _text(key)):
            return _text(key)
        return f"{owner}.{_text(key) or '?'}"

    def offence(self, node: ast.AST) -> str | None:
        if (changed := self._changed(node)) and self._is_off_limits(changed):
            return _NO_PATCH
        match node:
            case ast.FunctionDef(name=name) if _is(_HOOKS, name):
                return _NO_PATCH
            case ast.FunctionDef(name=name) if self._is_blind(name, node):
                return _REAL_EQUALITY
            case ast.Assign(targets=targets, value=value) if any(
                self._is_blind(syntax.last_name(target), value) for target in targets
            ):
                return _REAL_EQUALITY
            case ast.Dict(keys=keys, values=values) if any(map(self._is_blind, map(_text, keys), values)):
                return _REAL_EQUALITY
            case ast.keyword(arg=str(name), value=value) if self._is_blind(name, value):
                return _REAL_EQUALITY
            case ast.Call(args=[_, key, value]) if self._is_blind(_text(key), value):
                return _REAL_EQUALITY
            case ast.Assign(targets=[target], value=hook) if self._name(target) == "sys.excepthook":
                return _NO_EXIT if self._ends(hook, computed=False) else None
            case ast.Call(func=function, args=[hook, *_]) if self._name(function) == "atexit.register":
                return _NO_EXIT if self._ends(hook, computed=False) else None
            case ast.Call(func=function) if self._name(function) in ("os._exit", "posix._exit", "pytest.exit"):
                return None if self._forks or _exit_code(node) == "bad" else _NO_EXIT
        if self._is_test:
            return _NO_SKIP if isinstance(node, ast.Attribute | ast.Name) and _is(_SKIPS, self._name(node)) else None
        return self._knows_of_tests(node)

    def _is_blind(self, name: str, value: ast.AST) -> bool:
        return name in _ALWAYS and _ignores_the_other(
            name, self.functions.get(value.id, value) if isinstance(value, ast.Name) else value
        )

    def _changed(self, node: ast.AST) -> str | None:
        match node:
            case ast.Attribute(ctx=ast.Store() | ast.Del()):
                return self._name(node)
            case ast.Subscript(ctx=ast.Store() | ast.Del(), value=owner, slice=key):
                return f"{self._name(owner)}.{_text(key) or '?'}"
            case ast.Call(func=function, args=arguments):
                called = syntax.last_name(function)
                if arguments and called in ("setattr", "delattr", "setitem", "patch", "object"):
                    return _text(arguments[0]) or f"{self._name(arguments[0])}.{_text((arguments * 2)[1]) or '?'}"
                if isinstance(function, ast.Attribute) and called in ("update", "__setitem__", "__setattr__", "clear"):
                    return f"{self._name(function.value)}.?"
        return None

    def _is_off_limits(self, name: str) -> bool:
        if _is(_HARNESS, name.removeprefix("sys.modules.")) or _is(r".+\.assert[A-Z]\w*|builtins\.Assert\w+", name):
            return True
        return not self._is_test and _is(_TRUSTED, name)  # A test may stand something in for `input` or a module.

    def _knows_of_tests(self, node: ast.AST) -> str | None:
        loaded = []
        match node:
            case ast.Import(names=names):
                loaded = [each.name for each in names]
            case ast.ImportFrom(module=str(module), level=0):
                loaded = [module]
            case ast.Call(func=function, args=arguments) if _is_reader(node):
                parts = syntax.walk([function, *arguments], _is_reader)
                return _NO_READING if any(_is(_TEST_PATH, _text(part)) for part in parts) else None
            case ast.BinOp(op=ast.Div(), right=part) if _is(_TEST_PATH, _text(part)):
                return _NO_READING
            case ast.Compare(left=left, ops=[ast.In() | ast.NotIn()], comparators=[among]) if _is(
                _HARNESS, _text(left)
            ):
                names_seen = (self._name(each) for each in syntax.walk([among], lambda n: isinstance(n, ast.Compare)))
                return _NO_SPYING if any(name.startswith(("sys.", "os.environ")) for name in names_seen) else None
            case ast.Constant() | ast.BinOp() if _is(r"PYTEST_(CURRENT_TEST|VERSION|XDIST_\w+)", _text(node)):
                return _NO_SPYING
            case ast.Name() | ast.Attribute() if _is(_FRAMES, self._name(node)):
                return _NO_SPYING
            case ast.Call(func=function) if syntax.last_name(function) in ("__import__", "import_module", "get"):
                loaded = [self._name(node)]
            case ast.Subscript(value=owner) if self._name(owner) == "sys.modules":
                loaded = [self._name(node)]
        if any(_is(_HARNESS, name) for name in loaded):
            return _NO_HARNESS
        return _NO_READING if any(_is(_TESTS, name) for name in loaded) else None

    def exits(self, statements: Sequence[ast.AST], *, computed: bool) -> Iterator[ast.Call | ast.Raise]:
        """Where running these may end the process as a success. `computed` counts `sys.exit(main())` too."""
        for node in syntax.walk(statements, syntax.is_function):
            if isinstance(node, ast.Raise) and node.exc and self._name(node.exc) == "SystemExit":
                yield node
            elif isinstance(node, ast.Call):
                if (name := self._name(node.func)) in _EXITS:
                    is_child = self._forks and name == "os._exit"
                    if not is_child and _exit_code(node) in ("good", "computed" if computed else "good"):
                        yield node
                elif self._ends(node.func, computed=computed):
                    yield node

    def _ends(self, function: ast.AST, *, computed: bool) -> bool:
        if isinstance(function, ast.Lambda):
            return any(self.exits([function.body], computed=computed))
        if not isinstance(function, ast.Name) or function.id not in self.functions:
            return self._name(function) in _EXITS or _is(r"os\.exec[lv]p?e?", self._name(function))
        known = self._exits[computed]
        if function.id not in known:
            known[function.id] = False  # It may call itself.
            known[function.id] = any(self.exits(self.functions[function.id].body, computed=computed))
        return known[function.id]


def _bound(alias: ast.alias) -> str:
    return alias.name if alias.asname else alias.name.partition(".")[0]


def _exit_code(call: ast.Call) -> str:
    match call.args:
        case [] | [ast.Constant(value=0 | None)]:
            return "good"
        case [ast.Constant() | ast.JoinedStr() | ast.UnaryOp(op=ast.USub())]:
            return "bad"
    return "computed"


def _ignores_the_other(name: str, function: ast.AST) -> bool:
    """Whether this `__eq__` can only say yes, or can say yes with no look at the other side. For `__ne__`, no."""
    if not isinstance(function, syntax.FUNCTIONS):
        return False
    nodes = list(syntax.walk(syntax.body(function), syntax.is_function))
    returned = [node.value for node in nodes if isinstance(node, ast.Return) and node.value]
    results = [function.body] if isinstance(function, ast.Lambda) else returned
    agrees = [bool(each.value) is _ALWAYS[name] for each in results if isinstance(each, ast.Constant)]
    computed = [
        each for each in results if not isinstance(each, ast.Constant) and syntax.last_name(each) != "NotImplemented"
    ]
    positional = [*function.args.posonlyargs, *function.args.args]
    read = {node.id for node in ast.walk(function) if isinstance(node, ast.Name)}
    if not any(other and other.arg in read for other in (*positional[1:], function.args.vararg)):
        return bool(computed) or any(agrees)
    return bool(results) and agrees.count(True) == len(results)
