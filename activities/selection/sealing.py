"""Which files belong to the sealed checks alone. No request shows them, and no proposer's code can read them."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from replan.activities.attempts.bench import Bench
from replan.activities.attempts.checks import evaluate
from replan.activities.attempts.scope import Scope
from replan.activities.sandbox.files import real, within
from replan.activities.sandbox.protect import is_test
from replan.planner.evidence import Fact, Verdict
from replan.planner.run.messages import Sealing

_BY_NAME = ["*sealed*", "*/*sealed*"]
_SYSTEM = ("/usr", "/etc", "/dev", "/proc", "/sys", "/lib", "/opt")
_UNTOLD = {
    "fail": Fact("the work", "right in every case that the goal covers", "right only as far as the visible checks go"),
    "unknown": Fact("the work", "a verdict", "none after the visible checks"),
}


def evaluate_post(scope: Scope) -> Verdict:
    """`post`, and then `sealed`."""
    post = evaluate(scope, "post", scope.attempt.spec.post)
    return evaluate_sealed(scope) if post.verdict == "pass" and scope.attempt.spec.sealed else post


def evaluate_sealed(scope: Scope) -> Verdict:
    """Their facts stay in the evidence, for people. The verdict's own go into the run's state, and so to proposers."""
    ruling = evaluate(scope, "sealed", scope.attempt.spec.sealed).verdict
    return Verdict(ruling, [_UNTOLD[ruling]] if ruling != "pass" else [])


def sealed_paths(bench: Bench, sealings: Sequence[Sealing]) -> list[Path]:
    workspace = real(bench.workspace)
    return [*(path for sealing in sealings for path in _paths(workspace, sealing)), *copies(bench)] if sealings else []


def copies(bench: Bench) -> list[Path]:
    """The plan spells the checks out, git keeps copies of both, and pytest's cache names each case."""
    names = (".git", ".pytest_cache", bench.context.plan_file)
    return [real(bench.workspace / name) for name in names if name]


def _paths(workspace: Path, sealing: Sealing) -> Iterator[Path]:
    named = [path for path in _existing(workspace, sealing.sealed) if not within(workspace, [path])]
    named += _existing(workspace, _BY_NAME)  # A Makefile or a marker may be what leads to them.
    plainly_shown = [word for word in sealing.shown if "*" not in word or word in sealing.sealed]
    # Where a visible check's glob also fits a sealed file, the file is sealed.
    shown = {*_existing(workspace, plainly_shown), *(set(_existing(workspace, sealing.shown)) - set(named))} - {
        workspace
    }
    work = [path for path in _existing(workspace, sealing.written) if not is_test(os.path.relpath(path, workspace))]
    work += [real(workspace / each) for each in sealing.written if "*" not in each]

    def unshared(path: Path) -> Iterator[Path]:
        """A folder that holds the work itself is no secret, and one that holds the visible tests is so only in part."""
        if path in shown or any(within(each, [path]) for each in work):
            return
        if any(within(each, [path]) for each in shown):
            for inner in path.iterdir():
                yield from () if inner.name in ("conftest.py", "__init__.py") else unshared(inner)
        else:
            yield from (path, *path.parent.glob(f"__pycache__/{path.stem}.*"))

    return (each for path in named if _is_data(path, workspace) for each in unshared(path))


def _existing(workspace: Path, words: list[str]) -> Iterator[Path]:
    for word in filter(None, words):
        root = Path("/") if word.startswith("/") else workspace
        try:
            found = [root / word] if (root / word).exists() else list(root.glob(word.lstrip("/")))
        except (OSError, ValueError, IndexError):  # Most words of a command are no paths.
            continue
        yield from map(real, found)


def _is_data(path: Path, workspace: Path) -> bool:
    """The program that runs a sealed check may be the one that runs the others."""
    return path.parent.name not in ("bin", "sbin") and (within(path, [workspace]) or not within(path, _SYSTEM))
