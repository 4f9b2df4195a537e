"""Calling a user's function: its arguments and result are validated, and its errors become facts."""

import inspect
import json
import time
import traceback
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, ValidationError, validate_call
from pydantic_core import to_jsonable_python

from replan.planner import limits
from replan.planner.errors import BadInput
from replan.planner.evidence import Fact


@dataclass(frozen=True)
class CallContext:
    """What a function may want to know about the attempt that calls it."""

    run: str
    node: str
    idempotency_key: str
    """The same for this action at this node, across crashes and retries."""
    workspace: Path


_ENCODER = json.JSONEncoder(allow_nan=False, ensure_ascii=False)
_CONTEXT: ContextVar[CallContext | Callable[[], CallContext]] = ContextVar("replan.context")


def context() -> CallContext:
    """The attempt that is calling this function."""
    if not (found := _CONTEXT.get(None)):
        raise BadInput("replan.context() works only inside a function that a plan calls")
    return found() if callable(found) else found


@dataclass(slots=True)
class Call:
    function: str
    arguments: dict[str, Any]
    context: CallContext | Callable[[], CallContext]
    """Few functions ask for it, so in the worker's own process it is made only on demand."""
    offered: dict[str, Any] = field(default_factory=dict)
    """Passed only if the function has a parameter of that name."""


@dataclass(slots=True)
class Return:
    """A function's result as JSON, or the facts of its failure."""

    value: bytes | None = None
    facts: list[Fact] = field(default_factory=list)
    trace: str = ""
    assertion: bool = False
    """It failed by an `assert`, which in a check is a verdict and not a crash."""
    runs_on: bool = False
    """It timed out in a thread, which cannot be stopped."""
    invalid: frozenset[str | int] = frozenset()
    """The arguments that did not fit their annotations."""
    seconds: float | None = None
    """What a function that returned took by itself."""


STALE = Return(trace="stale")
"""A host's answer when a module that it has loaded was since edited. The function was not called."""


@lru_cache(maxsize=4096)
def validated(function: Callable[..., Any]) -> tuple[Callable[..., Any], frozenset[str]]:
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        return function, frozenset()  # It has no annotations to go by.
    validate = validate_call(config=ConfigDict(arbitrary_types_allowed=True), validate_return=True)
    return validate(function), frozenset(inspect.signature(function).parameters)


def invoke(find: Callable[[str], Callable[..., Any]], call: Call, finish: Callable[[Awaitable[Any]], Any]) -> Return:
    """`find` gives the function of a name. `finish` runs an async function's coroutine to its end."""
    token = _CONTEXT.set(call.context)
    try:
        function, parameters = validated(find(call.function))
        began = time.perf_counter()
        result = function(**{k: v for k, v in call.offered.items() if k in parameters} | call.arguments)
        if result is not None and inspect.isawaitable(result):
            result = finish(result)
        value = strict_json(None if result is None else to_jsonable_python(result))
    except ValidationError as error:
        facts = [
            Fact(
                " ".join([call.function, ".".join(map(str, detail["loc"])) or "result"]),
                detail["msg"].removeprefix("Input should be "),
                "nothing" if detail["type"].startswith("missing") else _shown(detail["input"]),
            )
            for detail in error.errors()
        ]
        return Return(facts=facts, invalid=frozenset(key for e in error.errors() for key in e["loc"][:1]))
    except (Exception, SystemExit) as error:
        cause = "".join(traceback.format_exception_only(error)).strip()
        trace = "".join(traceback.format_exception(error))
        return Return(None, [Fact(call.function, "a result", cause)], trace, isinstance(error, AssertionError))
    finally:
        _CONTEXT.reset(token)
    if len(value) > limits.OUTPUT_BYTES:
        return Return(facts=[too_large(call.function, len(value))])
    return Return(value, seconds=time.perf_counter() - began)


def strict_json(value: Any) -> bytes:
    """Raises ValueError for what JSON cannot hold."""
    return b"null" if value is None else _ENCODER.encode(value).encode()


def too_large(where: str, size: int) -> Fact:
    return Fact(where, f"an output of at most {limits.OUTPUT_BYTES // limits.MB} MB", f"{size:,} bytes")


def _shown(value: Any) -> Any:
    return to_jsonable_python(value, fallback=repr, bytes_mode="base64", inf_nan_mode="strings")
