"""Whether a node's checks say enough for its action to be replaced."""

import re

from replan.planner.plan import checks
from replan.planner.plan.expressions import expression
from replan.planner.plan.model import Node

_EXISTS = r"(?:(?:test|\[\[?)\s+(?:!\s+)?-[defrswxL]\s+\S+(?:\s+\]\]?)?|(?:ls|stat|echo)\b[^|;&]*|true|:|exit 0)"
_OPERAND = re.compile(r"(?:(?<!! )-[defrswxL]|\bls|\bstat)\s+([^\s;&-][^\s;&]*)")
_ONLY_EXISTENCE = re.compile(rf"\s*{_EXISTS}(?:\s*(?:&&|;|\n)\s*{_EXISTS})*\s*")


def is_pinned(node: Node) -> bool:
    """With no check that looks at content, the action is the contract, and `pytest || true` is no repair."""
    if node.replaceable:
        return False
    if node.generate or node.ask:  # Who does the work is part of the contract.
        return True
    # A function that cannot be imported cannot run in the sandbox, so it would judge the wrong files.
    unboxable = any(isinstance(check, checks.CallCheck) and str(check.call).startswith("<") for check in node.post)
    return unboxable or not any(map(looks_at_content, node.post))


def looked_for(check: checks.BaseCheck) -> list[str]:
    """The paths that a check asks to exist."""
    match check:
        case checks.FileCheck():
            return [check.file]
        case checks.CommandCheck(cmd=command) if not looks_at_content(check):
            text = command if isinstance(command, str) else " ".join(command)
            return [path.strip("'\"") for path in _OPERAND.findall(text)]
    return []


def looks_at_content(check: checks.BaseCheck) -> bool:
    match check:
        case checks.FileCheck():
            return bool(check.sha256 or check.contains or check.schema_ not in (None, True, {}))
        case checks.CommandCheck(cmd=command):
            return not _ONLY_EXISTENCE.fullmatch(command if isinstance(command, str) else " ".join(command))
        case checks.HttpCheck():
            return bool(check.contains)
        case checks.ExprCheck():
            return any(path[0] == "output" for path in expression(check.expr).paths)
        case checks.SchemaCheck():
            return check.schema_ not in (True, {})
    return isinstance(check, checks.CallCheck | checks.TestsCheck)
