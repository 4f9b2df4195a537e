"""Does the test in $TEST pass, cover $FUNCTION of the module that is named, and notice when it gives a wrong result?

Exit 0 is yes. Exit 1 is no, with the reason on stdout. Exit 75 means that it could not tell.
"""

import ast
import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

SECONDS = 30
UNKNOWN = 75


def run_tests(folder: Path, module: Path, source: str, *measure: str) -> subprocess.CompletedProcess[str]:
    """The test gets a folder of its own, with a copy of the module."""
    folder.mkdir()
    (folder / module.name).write_text(source, encoding="utf-8")
    (folder / "test_submitted.py").write_text(os.environ["TEST"], encoding="utf-8")
    (folder / "pytest.ini").touch()
    command = [sys.executable, *measure, "-m", "pytest", "-q", "--tb=short", "test_submitted.py"]
    env = {"PATH": os.environ["PATH"], "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run(
        command, cwd=folder, env=env, capture_output=True, text=True, errors="replace", timeout=SECONDS
    )


def uncovered(folder: Path, module: Path, function: ast.FunctionDef) -> list[int]:
    import coverage

    measured = coverage.Coverage(data_file=folder / ".coverage", config_file=False)
    measured.load()
    missing = measured.analysis2(str(folder / module.name))[3]
    return [line for line in missing if function.lineno <= line <= (function.end_lineno or line)]


def spoilt(source: str, name: str) -> str:
    """The module, with a function that does its work and then returns something else."""
    return f"{source}\n_real = {name}\ndef {name}(*a, **k):\n    _real(*a, **k)\n    return object()\n"


def objection(scratch: Path, module: Path, function: ast.FunctionDef) -> str | None:
    source = module.read_text(encoding="utf-8")
    ran = run_tests(scratch / "real", module, source, "-m", "coverage", "run", f"--include={module.name}")
    if ran.returncode:
        return f"The tests do not pass:\n{(ran.stdout + ran.stderr)[-1500:]}"
    if missing := uncovered(scratch / "real", module, function):
        lines = [f"{module.name}:{line}: {source.splitlines()[line - 1].strip()}" for line in missing]
        return "\n".join([f"These lines of {function.name} are not covered:", *lines])
    if not run_tests(scratch / "spoilt", module, spoilt(source, function.name)).returncode:
        return f"The tests still pass when {function.name} returns a wrong result. Assert what it returns."
    return None


def main() -> int:
    module, name = Path(sys.argv[1]), os.environ["FUNCTION"]
    if not (find_spec("coverage") and find_spec("pytest")):
        print(f"The gate needs coverage and pytest in {sys.executable}.")
        return UNKNOWN
    found = [n for n in ast.parse(module.read_bytes()).body if isinstance(n, ast.FunctionDef) and n.name == name]
    if not found:
        print(f"{module} has no function {name}.")
        return UNKNOWN
    with tempfile.TemporaryDirectory() as scratch:
        try:
            reason = objection(Path(scratch).resolve(), module, found[-1])
        except subprocess.TimeoutExpired:
            reason = f"The tests did not end within {SECONDS} s."
    print(reason or f"Every line of {name} is covered.")
    return 1 if reason else 0


if __name__ == "__main__":
    sys.exit(main())
