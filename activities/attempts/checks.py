"""The one evaluator of checks. It serves pre, post, happened, requires and done_when."""

import hashlib
import json
import mmap
import os
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, singledispatch
from typing import Any

from pydantic import TypeAdapter, ValidationError

from replan.activities.attempts import web
from replan.activities.attempts.actions import exit_facts, parse_json
from replan.activities.attempts.bench import NO_OUTPUT
from replan.activities.attempts.scope import OutputLost, Scope
from replan.activities.processes.commands import Exit, shell, tail
from replan.activities.processes.invoke import too_large
from replan.activities.schemas import misfits
from replan.activities.testing import driver
from replan.activities.testing.report import Report
from replan.planner import limits
from replan.planner.errors import EngineError
from replan.planner.evidence import CheckRecord, Fact, Verdict
from replan.planner.plan import checks
from replan.planner.plan.expressions import ExpressionError, expression, follow, spell

RECHECK_PAUSES = (0.5, 1.0, 2.0, 4.0)
RECHECK_SECONDS = 10.0
EX_TEMPFAIL = 75
_NOT_RUN = 126
"""From here up, an exit code says that the program could not run, or was ended by a signal."""
PASS = Verdict("pass")


def evaluate(scope: Scope, stage: str, all_checks: Sequence[checks.BaseCheck]) -> Verdict:
    """Judge checks in order, up to the first that does not pass, and keep each verdict as evidence."""
    scope.checking, scope.stage = True, stage
    try:
        for check in all_checks:
            verdict = _settled(check, scope)
            if scope.box and verdict.verdict == "pass":  # What it ran may have been the proposer's code.
                verdict = Verdict.of(scope.box.tampering(is_last=check is all_checks[-1]))
            scope.evidence.checks.append(CheckRecord(stage, str(check), verdict.verdict, verdict.facts))
            if verdict.verdict != "pass":
                return verdict
        return PASS
    finally:
        scope.checking = False


def _settled(check: checks.BaseCheck, scope: Scope) -> Verdict:
    patience = time.monotonic() + RECHECK_SECONDS
    try:
        verdict = judge(check, scope)
        for pause in RECHECK_PAUSES:
            if verdict.verdict != "unknown" or time.monotonic() + pause > patience:
                break
            scope.bench.control.sleep(pause)
            verdict = judge(check, scope)
    except OutputLost as error:
        return Verdict("unknown", [Fact(str(check), "a value to check", str(error))])
    except ExpressionError as error:
        return _broken(scope, [Fact(str(check), "a value to check", str(error))])
    except EngineError:
        raise
    except Exception as error:
        return Verdict("unknown", [Fact(str(check), "a verdict", f"{type(error).__name__}: {error}")])
    return verdict


def _broken(scope: Scope, facts: list[Fact]) -> Verdict:
    """A check that could not run does not hold. But in `happened`, "no" would repeat the effect."""
    return Verdict("unknown" if scope.stage == "happened" else "fail", facts)


@singledispatch
def judge(check: checks.BaseCheck, scope: Scope) -> Verdict:
    raise NotImplementedError(type(check))


@judge.register
def _file(check: checks.FileCheck, scope: Scope) -> Verdict:
    name = scope.text(check.file)
    path = (
        scope.box.copy_of(name, scope.check_folder(), hides=scope.hides) if scope.box else scope.bench.workspace / name
    )
    if not name or not path.exists():
        return Verdict.of([Fact(name, "a file that exists", "missing")])
    if not path.is_file():
        wants_content = check.model_fields_set - {"file"}
        return Verdict.of([Fact(name, "a regular file", "a folder or device")] if wants_content else [])
    facts, size = [], path.stat().st_size
    with path.open("rb") as file:
        digest = scope.evidence.digests[name] = hashlib.file_digest(file, "sha256").hexdigest()
        file.seek(0)
        if size < (check.min_size or 0):
            facts.append(Fact(name, f"at least {check.min_size} bytes", f"{size} bytes"))
        if check.sha256 is not None and (wanted := scope.text(check.sha256).strip().lower()) != digest:
            facts.append(Fact(name, f"sha256 {wanted}", f"sha256 {digest}"))
        if check.contains is not None and not _contains(file.fileno(), size, text := scope.text(check.contains)):
            facts.append(Fact(name, f"text that contains {text!r}", file.read(65536).decode(errors="replace")))
    if check.schema_ is not None:
        if size > limits.OUTPUT_BYTES:
            return Verdict("unknown", [too_large(name, size)])
        try:
            value = parse_json(path.read_bytes())
        except ValueError as error:
            return Verdict.of([*facts, Fact(name, "JSON", str(error))])
        facts += schema_facts(name, value, check.schema_)
    return Verdict.of(facts)


def _contains(fd: int, size: int, text: str) -> bool:
    if not size:
        return not text
    with mmap.mmap(fd, 0, access=mmap.ACCESS_READ) as content:
        return content.find(text.encode()) >= 0


def schema_facts(where: str, value: Any, schema: Any) -> list[Fact]:
    from referencing.exceptions import Unresolvable

    try:
        errors = misfits(value, schema, formats=True)
    except Unresolvable as error:
        raise ExpressionError(f"the schema refers to something outside itself: {error.ref}") from None
    return [
        Fact(
            f"{where} {error.json_path}",
            error.validator_value if error.validator == "type" else {str(error.validator): error.validator_value},
            error.instance,
        )
        for error in errors
    ]


@judge.register
def _schema(check: checks.SchemaCheck, scope: Scope) -> Verdict:
    return Verdict.of(schema_facts("output", scope.lookup(("output",)), check.schema_))


@judge.register
def _expr(check: checks.ExprCheck, scope: Scope) -> Verdict:
    if (value := scope.value(check.expr)) is True:
        return PASS
    facts = [Fact(check.expr, True, value)]
    ask = scope.attempt.spec.ask
    for path in dict.fromkeys(expression(check.expr).paths):
        if ask and path[0] != "output" and (path[0] != "item" or (ask.hide and set(path[1:2]) <= set(ask.hide))):
            continue  # What the agent was not shown may be the answer.
        with suppress(ExpressionError):
            facts.append(Fact(spell(path), None, follow(path, scope.lookup)))
    return Verdict.of(facts)


@judge.register
def _command(check: checks.CommandCheck, scope: Scope) -> Verdict:
    folder, timeout = scope.check_folder(), scope.limit(check.timeout)
    ended = scope.probe(folder, scope.argv(check.cmd), check.env, timeout)
    if ended is None or ended.killed:
        return Verdict("unknown", [Fact(str(check), "exit 0", "it was killed")])
    if ended.code == 0:
        return PASS
    facts = exit_facts(str(check), ended, (0,), timeout, folder)
    if ended.timed_out and scope.attempt.spec.generate and scope.box:  # As for `tests`: a candidate hangs.
        return Verdict("fail", facts)
    if ended.timed_out or ended.code == EX_TEMPFAIL:
        return Verdict("unknown", facts)
    return Verdict("fail", facts) if 0 < (ended.code or 0) < _NOT_RUN else _broken(scope, facts)


@judge.register
def _tests(check: checks.TestsCheck, scope: Scope) -> Verdict:
    folder, timeout = scope.check_folder(), scope.limit(check.timeout)
    runner = scope.argv(check.run)
    if isinstance(check.run, str) and not check.junit:  # The driver adds pytest's arguments.
        runner = [*shell(f'{check.run.rstrip()} "$@"'), "bash"]
    argv = driver.command(runner, [scope.text(path) for path in check.tests], check.junit)
    ended = scope.probe(folder, argv, check.env, timeout)
    if ended is None or ended.killed:
        return Verdict("unknown", [Fact(str(check), "a report", "it was killed")])
    try:
        with (folder / "stdout").open("rb") as lines:
            report = Report(json.loads(next(lines, b"")), lines)
    except (FileNotFoundError, ValueError):
        return Verdict("unknown", exit_facts(str(check), ended, (0,), timeout, folder))
    if unreadable := report.brief["unreadable"]:
        return _broken(scope, [Fact(path, "tests that can be read", why) for path, why in unreadable.items()])
    if ended.timed_out or ended.overflowed:
        cause = exit_facts(report.running or str(check), ended, (0,), timeout, folder)[0]
        # A proposer's code that hangs is wrong, and a second look would only hang again.
        return _broken(scope, [*report.failures(), cause]) if scope.box else Verdict("unknown", [cause])
    return _reported(check, scope, report, ended, report.plain(tail(folder / "stderr"), last=True))


def _reported(check: checks.TestsCheck, scope: Scope, report: Report, ended: Exit, said: str) -> Verdict:
    exited = f"exit {ended.code}: {said}".removesuffix(": ")
    if not report.began:
        runner = check.run if isinstance(check.run, str) else " ".join(check.run)
        wanted = "a runner that writes JUnit XML to $REPLAN_REPORT" if check.junit else "a pytest that starts"
        hint = [Fact("PYTHONPATH", "set under the check's `env`", "set in `run`")] * ("PYTHONPATH=" in runner)
        return _broken(scope, [Fact(runner, wanted, exited), *hint * (not check.junit)])
    if facts := report.failures() or report.cut_short(str(check)):
        return Verdict.of(facts)
    expect = check.expect if isinstance(check.expect, int) else [scope.text(name) for name in check.expect]
    facts = report.gaps(expect, [scope.text(name) for name in check.may_skip])
    if not facts and ended.code != (0 if check.junit else 1):  # The canaries that fail make pytest exit 1.
        facts = [Fact(str(check), "a runner that ends as its report says", exited)]
    return Verdict.of(facts)


@judge.register
def _http(check: checks.HttpCheck, scope: Scope) -> Verdict:
    headers = {name: scope.text(value) for name, value in (check.headers or {}).items()}
    try:
        reply = web.exchange(scope, "GET", check.http, headers, check.timeout)
    except web.NoReply as silence:
        if silence.malformed:
            return _broken(scope, [silence.fact])
        return Verdict("unknown", [silence.fact])
    if facts := reply.status_facts(check.status):
        if reply.status in (401, 403, 407):
            return _broken(scope, facts)
        return Verdict("unknown" if reply.status == 429 or reply.status >= 500 else "fail", facts)
    if check.contains is None:
        return PASS
    if reply.text is None:
        return Verdict("unknown", [Fact(reply.where, "a page that can be read", "it is too large")])
    if not (text := scope.text(check.contains)).strip() and scope.attempt.spec.ask:  # Every page contains that.
        return Verdict.of([Fact(check.contains, "some text to look for", "nothing")])
    return PASS if text in reply.text else Verdict.of([Fact(reply.where, f"text that contains {text!r}", reply.text)])


@judge.register
def _call(check: checks.CallCheck, scope: Scope) -> Verdict:
    returned = scope.ask(check.call, check.with_, check.timeout)
    if returned is None:
        return Verdict("unknown", [Fact(str(check), "a verdict", "its process died")])
    if returned.value is None:
        # An output of the wrong type is a fail. A check that crashed has said nothing about the work.
        refuted = returned.assertion or (scope.output is not NO_OUTPUT and returned.invalid == {"output"})
        return Verdict("fail" if refuted else "unknown", returned.facts)
    value = json.loads(returned.value)
    try:
        plain = {True: "pass", False: "fail"}[value] if isinstance(value, bool) else value
        verdict = _verdict().validate_python({"verdict": plain} if isinstance(plain, str) else plain)
    except ValidationError:
        raise TypeError(f"it returned {json.dumps(value)}, and not True, False or a verdict") from None
    if verdict.verdict == "pass" or verdict.facts:
        return verdict
    return Verdict(verdict.verdict, [Fact(str(check), "a pass", value)])


@cache
def _verdict() -> TypeAdapter[Verdict]:
    return TypeAdapter(Verdict)


@judge.register
def _env(check: checks.EnvCheck, scope: Scope) -> Verdict:
    name = scope.text(check.env)
    return PASS if scope.env().get(name) else Verdict.of([Fact(f"${name}", "a value", "not set")])


@judge.register
def _which(check: checks.WhichCheck, scope: Scope) -> Verdict:
    name, workspace = scope.text(check.which), scope.bench.workspace
    if scope.box:
        return _command(checks.CommandCheck(cmd=("bash", "-c", 'type -P -- "$0"', check.which)), scope)
    folders = os.pathsep.join(str(workspace / folder) for folder in os.get_exec_path(scope.env()))
    found = shutil.which(workspace / name if "/" in name else name, path=folders)
    return PASS if found else Verdict.of([Fact(name, "a program on PATH", "not found")])
