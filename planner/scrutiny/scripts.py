"""Which files a command runs as code, compares against or just names, going by its words."""

import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise

from replan.planner.plan import checks

_INTERPRETER = re.compile(r"(ba|da|z|k)?sh|python[\d.]*|pypy\d*|node|deno|bun|tsx|ruby|perl|php|Rscript|lua|source|\.")
_WRAPPERS = {"env", "time", "timeout", "exec", "nice", "command", "xargs", "uv", "poetry", "npx", "run"}
_KEYWORDS = {"!", "if", "then", "else", "elif", "while", "until", "do", "{"}
_COMPARERS = re.compile(r"diff|cmp|comm|(md5|sha\d*|b2)sum")
_ONLY_WORDS = re.compile(r"[\w ./=:,+@%-]*")
_BUILD_FILES = {
    "make": ("Makefile", "makefile", "GNUmakefile"),
    "just": ("justfile", "Justfile", ".justfile"),
    "task": ("Taskfile.yml", "Taskfile.yaml"),
    "rake": ("Rakefile",),
}


def named_files(command: str | Sequence[str], cwd: str) -> Iterator[tuple[str, bool]]:
    """Each path from the workspace's root, and whether it is run as code."""
    for words in _simple_commands(command):
        while words and (words[0] in _WRAPPERS | _KEYWORDS or re.fullmatch(r"\w+=.*|-.*|\d[\d.]*[smh]?", words[0])):
            words = words[1:]
        if not words:
            continue
        program, arguments = posixpath.basename(words[0]), words[1:]
        operands = [word for word in arguments if not word.startswith("-")]
        if program == "cd":
            cwd = posixpath.join(cwd, *operands[:1])
            continue
        if program.endswith("sh") and (inline := _after(arguments, r"-[a-z]*c")):
            yield from named_files(inline, cwd)
            continue
        found = [(path, True) for path in _code(words[0], program, arguments, operands)]
        found += [(path, False) for path in operands if _COMPARERS.fullmatch(program)]
        yield from ((posixpath.normpath(posixpath.join(cwd, path)), is_code) for path, is_code in found)


def mentioned(check: checks.BaseCheck) -> list[str]:
    """Every word of a check that could be a path from the workspace's root. Most are not, and "." is left out."""
    words: Iterable[str] = ()
    match check:
        case checks.FileCheck():
            words = [check.file]
        case checks.CommandCheck():
            words = _words(check.cmd, "")
        case checks.TestsCheck():
            words = [*_test_paths(check), *_words(check.run, "")]
        case checks.CallCheck(call=str(function)):
            module = function.partition(":")[0]
            words = [module] if module.endswith(".py") else _module_paths(module)
    return [path for path in dict.fromkeys(map(posixpath.normpath, words)) if path != "."]


def commands_of(check: checks.BaseCheck) -> list[str | tuple[str, ...]]:
    """What a check runs. Each of its test files and folders counts as a script that is run."""
    match check:
        case checks.CommandCheck():
            return [check.cmd]
        case checks.TestsCheck():
            return [check.run, *((posixpath.join(".", path),) for path in _test_paths(check))]
    return []


def _test_paths(check: checks.TestsCheck) -> list[str]:
    return [target.partition("::")[0] for target in check.tests]


def _words(command: str | Sequence[str], cwd: str) -> Iterator[str]:
    for words in _simple_commands(command):
        if words[:1] == ["cd"]:
            cwd = posixpath.join(cwd, *words[1:2])
            continue
        for before, word in pairwise(["", *words]):
            if re.fullmatch(r"-[a-z]*c", before) and any(each.endswith("sh") for each in words[: words.index(before)]):
                yield from _words(word, cwd)
                continue
            path = re.sub(r"^(-[\w-]*|\w+)=", "", word).partition("::")[0]
            is_module = before == "-m" or ("unittest" in words and re.fullmatch(r"\w+(\.\w+)*", path))
            if path and not path.startswith("-"):
                yield from (posixpath.join(cwd, each) for each in (path, *(_module_paths(path) if is_module else ())))
        yield from (path for path, _ in named_files(words, cwd))


def _module_paths(module: str) -> list[str]:
    """The last names in `a.b.C.d` may be a class and a method."""
    files = [f"{path}.py" for path in accumulate(module.split("."), posixpath.join)]
    return [*files, module.replace(".", "/")]


def _code(word: str, program: str, arguments: list[str], operands: list[str]) -> Iterator[str]:
    if "/" in word:
        yield word
    if program in _BUILD_FILES:
        folder, named = _after(arguments, "-C") or "", _after(arguments, "-f|--file")
        yield from (posixpath.join(folder, name) for name in ([named] if named else _BUILD_FILES[program]))
        if program == "make":  # A file with a target's name makes it "up to date".
            targets = [
                word for word in operands if "=" not in word and word not in (folder, named) and not word.isdigit()
            ]
            yield from (posixpath.join(folder, target) for target in targets or ["all"])
    elif _INTERPRETER.fullmatch(program):
        if module := _after(arguments[:3], "-m"):
            path = module.replace(".", "/")
            yield from (f"{path}.py", f"{path}/__init__.py", f"{path}/__main__.py")
        elif program.endswith("sh") or not {"-c", "-e"} & set(arguments[:2]):
            yield from [path for path in operands if path not in ("run", "pipefail")][:1]
    elif program in ("awk", "sed", "jq") and (script := _after(arguments, "-f")):
        yield script


def _after(arguments: list[str], flag: str) -> str | None:
    return next((value for name, value in pairwise(arguments) if re.fullmatch(flag, name)), None)


@lru_cache(maxsize=64)
def _tokens(command: str) -> list[str]:
    lexer = shlex.shlex(command.replace("\\\n", " ").replace("`", ";"), posix=True, punctuation_chars="();<>|&\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    try:
        return list(lexer)
    except ValueError:  # An odd quote, as in a comment or a here-document.
        return re.findall(r"[();<>|&\n]+|[^\s();<>|&'\"]+", command)


def _simple_commands(command: str | Sequence[str]) -> Iterator[list[str]]:
    if not isinstance(command, str):
        yield list(command)
        return
    if _ONLY_WORDS.fullmatch(command):  # A large plan has many, and the lexer is slow.
        yield command.split()
        return
    tokens = _tokens(command)
    words: list[str] = []
    for before, token in zip(["", *tokens], [*tokens, ";"], strict=True):
        if re.fullmatch(r"[();|&\n]+|[<>]\(", token):
            yield words
            words = []
        elif not re.fullmatch(r"[<>&]+", token) and not re.fullmatch(r"&?>+&?", before):
            words.append(token)
            for inner in re.findall(r"\$\((.*)\)", token):
                yield from _simple_commands(inner)


def pattern(path: str) -> str:
    """A path from the workspace's root, in which each expression stands for any text."""
    literal = re.split(r"\$\{\{.*?\}\}", path)
    if not any(part.strip("/.") for part in literal):
        return "#"  # It could be any file, and to protect them all would stop every repair.
    return "/" + posixpath.normpath("*".join(re.sub(r"[\\*?\[]", r"\\\g<0>", part) for part in literal))
