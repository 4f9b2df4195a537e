"""From text or Python values to a checked plan or bridge, with every error reported at once."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from replan.planner.errors import Place, PlanError, Problem, nearest
from replan.planner.plan import actions, checks
from replan.planner.plan.asks import Ask
from replan.planner.plan.document import Document
from replan.planner.plan.inputs import spellings_of, with_inputs
from replan.planner.plan.model import Bridge, Budget, Node, Plan, Sandbox
from replan.planner.plan.selection import Generate, Judges
from replan.planner.plan.tools import FunctionTool, McpServer
from replan.planner.plan.validate import NO_ACTION, plan_problems
from replan.planner.plan.values import Model

M = TypeVar("M", bound=Model)

_MESSAGES = {
    "model_type": "expected a mapping of keys to values",
    "dict_type": "expected a mapping of keys to values",
    "string_type": "expected text",
    "missing": "this key is required",
    "too_short": "may not be empty",
    "string_too_short": "may not be empty",
}
_CONTAINED: dict[str, type[Model]] = {
    "nodes": Node,
    "fallbacks": actions.Action,
    "alternatives": Bridge,
    "http": actions.Request,
    "budget": Budget,
    "sandbox": Sandbox,
    "undo": actions.Action,
    "generate": Generate,
    "judges": Judges,
    "ask": Ask,
}
_TOOLS: dict[str, type[Model]] = {"call": FunctionTool, "mcp": McpServer}


def load_plan(
    text: str, file: str, inputs: Mapping[str, Any] | None = None, over: Mapping[str, Any] | None = None
) -> Plan:
    """`over` has keys that take the place of the file's."""
    document = Document(text, file)
    if isinstance(document.value, dict):
        document.value.update(over or {})
    plan, problems = _salvage(Plan, document.value)
    if plan:
        # What was cut out for one error must not be reported again as absent.
        cut = {p.place[:2] for p in problems if len(p.place) == 2 or set(p.place[2:3]) & set(actions.KINDS)}
        if plan.inputs and (spellings := spellings_of(document.value["inputs"], plan.inputs)):
            plan = plan.model_copy(update={"spellings": spellings})
        plan, refused = with_inputs(plan, inputs or {})
        reported = {p.place for p in problems}
        problems += refused + [
            problem
            for problem in plan_problems(plan)
            if problem.place not in reported and not (problem.message == NO_ACTION and problem.place in cut)
        ]
    _raise_any([*document.problems, *map(document.locate, problems)])
    assert plan
    return plan


def load_document(model: type[M], text: str, file: str, further: Callable[[M], Iterable[Problem]] = lambda _: ()) -> M:
    """`further` is asked only about a document whose every field is well formed."""
    document = Document(text, file)
    built, problems = _salvage(model, document.value)
    problems = problems or list(further(built) if built else ())
    _raise_any([*document.problems, *map(document.locate, problems)])
    assert built
    return built


def load_bridge(text: str, file: str) -> Bridge:
    return load_document(Bridge, text, file)


def build(model: type[M], value: Any) -> M:
    """A model from Python values, with the same errors as from a file."""
    built, problems = _salvage(model, value)
    _raise_any(problems)
    assert built
    return built


def checked(plan: Plan, inputs: Mapping[str, Any]) -> Plan:
    """A plan that was built in Python, with these inputs, once nothing is wrong with it."""
    plan, refused = with_inputs(plan, inputs)
    _raise_any([*refused, *plan_problems(plan)])
    return plan


def _raise_any(problems: list[Problem]) -> None:
    if problems:
        raise PlanError(problems)


def _salvage(model: type[M], value: Any) -> tuple[M | None, list[Problem]]:
    """Validate, then cut out what is malformed, so that the rest can still be checked as a graph."""
    try:
        return model.model_validate(value), []
    except ValidationError as error:
        problems = [problem for detail in error.errors() for problem in _explain(model, detail)]
    try:
        return model.model_validate(_without(value, (p.place for p in problems))), problems
    except ValidationError:
        return None, problems


def _without(value: Any, places: Iterable[Place]) -> Any:
    if not isinstance(value, dict):
        return value
    top = dict(value)
    if isinstance(top.get("nodes"), dict):
        top["nodes"] = {id: dict(node) if isinstance(node, dict) else {} for id, node in top["nodes"].items()}
    for place in places:
        match place:
            case ("nodes", id, key, *_):
                top["nodes"][id].pop(key, None)
            case ("nodes", _):
                pass
            case (key, *_):
                top.pop(key, None)
    return top


def _explain(model: type[Model], detail: ErrorDetails) -> Iterator[Problem]:
    place: list[str | int] = []
    is_id = False
    for key in detail["loc"][: -1 if detail["type"] == "extra_forbidden" else None]:
        if not is_id and str(key).startswith("<"):
            kinds = _TOOLS if place[0] == "tools" else checks.KINDS
            model = kinds.get(str(key)[1:-1], model)
            continue
        if key == "[key]":
            continue
        place.append(key)
        model = model if is_id else _CONTAINED.get(str(key), model)
        is_id = key in ("nodes", "tools") and not is_id
    match detail["type"]:
        case "extra_forbidden":
            name = str(detail["loc"][-1])
            known = [field.alias or key for key, field in model.model_fields.items()]
            hint = nearest(name, known) or f"; the keys here are {', '.join(known)}"
            yield Problem((*place, name), f"unknown key '{name}'{hint}")
        case "check_kind" if isinstance(detail["input"], dict) and detail["input"]:
            name = next(iter(detail["input"]))
            hint = nearest(name, checks.KINDS) or f"; {detail['msg']}"
            yield Problem(tuple(place), f"unknown check '{name}'{hint}")
        case "string_type" if isinstance(detail["input"], dict):
            yield Problem(tuple(place), "expected text; put quotes around a value that holds ': ' or '{'")
        case kind:
            message = _MESSAGES.get(kind, detail["msg"].removeprefix("Value error, "))
            yield Problem(tuple(place), message.replace("Input should be", "expected"))
