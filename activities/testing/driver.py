"""The process that starts a test runner, in the sandbox if there is one, and prints what the judge needs.

Its first line is the `Brief`, which is out before any code under test has run. Each further line is one event of
the report, `[test, outcome, text]`. What the runner prints goes to stderr.
"""

import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, TypedDict

from . import canaries
from .expected import expected

WATCHER = "REPLAN_WATCHER"
"""The variable with the command that a test runner is handed over to."""
_NOT_FOUND = 127


class Brief(TypedDict):
    expected: dict[str, int]
    canaries: dict[str, str | None]
    unreadable: dict[str, str]
    workspace: str
    temporary: str


def new_brief(temporary: str) -> Brief:
    return Brief(expected={}, canaries={}, unreadable={}, workspace=os.getcwd(), temporary=temporary)


def lend(file: str, folder: Path, env: dict[str, str]) -> str:
    """Let the project's Python import one of this package's files. Gives its name there, which nobody can foresee."""
    name = f"p{secrets.token_hex(5)}"
    shutil.copy(Path(__file__).with_name(file), folder / f"{name}.py")
    env["PYTHONPATH"] = os.pathsep.join(filter(None, (env.get("PYTHONPATH"), str(folder))))
    return name


def command(runner: list[str], targets: list[str], is_junit: bool) -> list[str]:
    """It sees this folder and the standard library, so no module in the workspace can stand in for one of its own."""
    start = "import sys; sys.path.append(sys.argv[1]); from testing.driver import main; sys.exit(main(sys.argv[2]))"
    job = json.dumps([runner, targets, is_junit])
    return [sys.executable, "-I", "-S", "-c", start, str(Path(__file__).parents[1]), job]


def main(job: str) -> int:
    runner, targets, is_junit = json.loads(job)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        folder, env = Path(name), {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONHASHSEED": "0", **os.environ}
        env.pop(WATCHER, None)
        brief, report = new_brief(name), folder / "report"
        if is_junit:
            env["REPLAN_REPORT"] = str(report)
        else:
            runner += _ready_pytest(targets, folder, brief, env)
            env.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", str(folder / "hypothesis"))
        print(json.dumps(brief), flush=True)
        if brief["unreadable"]:
            return 1
        if not is_junit:
            with report.open("x+b") as events:
                return _run(runner, env, events)
        code = _run(runner, env, None)
        sys.stdout.writelines(json.dumps(event) + "\n" for event in _junit(report))
        return code


def _ready_pytest(targets: list[str], folder: Path, brief: Brief, env: dict[str, str]) -> list[str]:
    """Write the plugin and the canaries, and give the arguments that go with them."""
    for target in targets:
        try:
            brief["expected"] |= expected(target)
        except SyntaxError as error:
            brief["unreadable"][f"{error.filename or target}:{error.lineno}"] = error.msg
        except (OSError, ValueError, RecursionError, MemoryError) as error:
            brief["unreadable"][target] = getattr(error, "strerror", None) or repr(error)
    source, brief["canaries"] = canaries.write([test.rpartition("::")[2] for test in brief["expected"]])
    plugin = lend("plugin.py", folder, env)
    (folder / f"test_{plugin}.py").write_text(source)
    options = ["-p", plugin, "--maxfail=0", "--tb=short", "--color=no", f"--basetemp={folder / 'tmp'}"]
    paths = (os.path.join(brief["workspace"], target) for target in targets)
    return [*options, "-o", f"cache_dir={folder / 'cache'}", *paths]


def _run(runner: list[str], env: dict[str, str], events: BinaryIO | None) -> int:
    """Events are passed on as they come, so that after a time-out they tell which test hung."""
    try:
        process = subprocess.Popen(runner, env=env, stdout=sys.stderr)
    except OSError as error:
        print(f"{runner[0]}: {error.strerror}", file=sys.stderr)
        return _NOT_FOUND
    signal.signal(signal.SIGTERM, lambda *_: process.kill())  # Stay to remove the temporary folder.
    (waiting := threading.Thread(target=process.wait)).start()
    running = True
    while running:
        waiting.join(0.1)
        running = waiting.is_alive()
        if events:
            shutil.copyfileobj(events, sys.stdout.buffer)
            sys.stdout.flush()
    return process.returncode if process.returncode >= 0 else 128 - process.returncode


def _junit(report: Path) -> Iterator[tuple[str, str, str]]:
    from xml.etree import ElementTree

    files = sorted(report.rglob("*.xml")) if report.is_dir() else [report] if report.is_file() else []
    for file in files:
        try:
            cases = list(ElementTree.parse(file).iter("testcase"))
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            yield "$REPLAN_REPORT", "failed", f"not JUnit XML: {error}"
            continue
        for case in cases:
            test = "::".join(filter(None, (case.get("classname"), case.get("name")))) or "?"
            faults = [each for each in case if each.tag in ("failure", "error", "skipped")]
            for fault in faults:
                text = "\n".join(filter(None, (fault.get("message"), fault.text)))
                yield test, "skipped" if fault.tag == "skipped" else "failed", text
            if not faults:
                yield test, "skipped" if case.get("status") in ("notrun", "disabled", "skipped") else "passed", ""
    if files:
        yield "", "ended", ""
