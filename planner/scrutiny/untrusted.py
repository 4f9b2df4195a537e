"""Making a whole plan that an outside agent wrote into a proposer's work.

A key is refused unless it is listed here, so one that is added to the model later is refused too.
"""

from collections.abc import Iterator, Set

from replan.planner.errors import Place, Problem
from replan.planner.plan import checks
from replan.planner.plan.model import Node, Plan
from replan.planner.plan.values import Model

FINISH = "done_when"
"""The id of the node that takes over `done_when`."""

PLAN_KEYS = {"goal", "inputs", "spellings", "nodes", "done_when", "parallel", "budget"}
NODE_KEYS = {
    *("run", "exit", "output", "env", "cwd", "timeout", "pre", "post"),  # These are used in the sandbox.
    *("goal", "needs", "when", "for_each", "retries", "effect", "approve", "replaceable", "proposed"),
}
# Where no sandbox can start, a person approves a check by its first key. So no other key may say what runs.
CHECK_KEYS: dict[type[checks.BaseCheck], set[str]] = {
    checks.FileCheck: {"file", "min_size", "sha256", "contains", "schema_"},
    checks.CommandCheck: {"cmd", "timeout"},
    checks.TestsCheck: {"tests", "expect", "may_skip", "timeout"},
    checks.ExprCheck: {"expr"},
    checks.SchemaCheck: {"schema_"},
    checks.WhichCheck: {"which"},
    checks.EnvCheck: {"env"},
}
_CEILINGS = ("repairs", "replans", "samples", "churn", "tokens", "sample_timeout")
BUDGET_KEYS = {*_CEILINGS, "usd", "deadline"}


def refusal(place: Place, what: str) -> Problem:
    return Problem(place, f"{what} needs a server that its operator started with --trust-plans")


def overreach(plan: Plan) -> Iterator[Problem]:
    """Whatever could act outside the sandbox, widen it, or spend more than a plan does by default."""
    yield from _unlisted(plan, PLAN_KEYS, ())
    yield from _unlisted(plan.budget, BUDGET_KEYS, ("budget",))
    yield from _raised(plan, "parallel", ())
    for key in _CEILINGS:
        yield from _raised(plan.budget, key, ("budget",))
    yield from _checks(plan.done_when, ("done_when",))
    if not plan.nodes:
        yield refusal(("nodes",), "a plan with no `nodes`")
    if plan.done_when and FINISH in plan.nodes:
        yield Problem(("nodes", FINISH), "this id is kept for the plan's `done_when`")
    for id, node in plan.nodes.items():
        yield from _unlisted(node, NODE_KEYS, ("nodes", id))
        if "proposed" in node.model_fields_set and not node.proposed:
            yield refusal(("nodes", id, "proposed"), "`proposed: false`")
        for key in ("pre", "post"):
            yield from _checks(getattr(node, key), ("nodes", id, key))


def as_proposed(plan: Plan, *, has_proposer: bool) -> Plan:
    """The plan to run in place of one that does not overreach.

    `replaceable` lets one node write the script that the next one runs. It would also let a proposer weaken the
    checks, so it is the default only where there is none.
    """
    nodes = {
        id: node.model_copy(update={"replaceable": not has_proposer} | node.given() | {"proposed": True})
        for id, node in plan.nodes.items()
    }
    if plan.done_when:  # As it is, it would leave the sandbox once a person's bridge added a node of their own.
        needed = {need for node in nodes.values() for need in node.needs}
        last = tuple(id for id in nodes if id not in needed)
        nodes[FINISH] = Node(goal="The plan's finish line", run="true", needs=last, post=plan.done_when, proposed=True)
    return plan.without({"done_when"}).model_copy(update={"nodes": nodes})


def _unlisted(model: Model, allowed: Set[str], place: Place) -> Iterator[Problem]:
    for key in sorted(key.rstrip("_") for key in model.model_fields_set - allowed):
        yield refusal((*place, key), f"`{key}`")


def _raised(model: Model, key: str, place: Place) -> Iterator[Problem]:
    if getattr(model, key) > (most := type(model).model_fields[key].default):
        yield refusal((*place, key), f"`{key}` above {most:,}")


def _checks(listed: tuple[checks.BaseCheck, ...], place: Place) -> Iterator[Problem]:
    for index, check in enumerate(listed):
        yield from _unlisted(check, CHECK_KEYS.get(type(check), set()), (*place, index))
