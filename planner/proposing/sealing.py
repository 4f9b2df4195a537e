"""What a plan's sealed checks name, for the worker to keep from proposers."""

from replan.planner.plan.expressions import OPEN, template
from replan.planner.plan.model import Plan
from replan.planner.proposing.scripts import mentioned
from replan.planner.run.messages import Sealing


def sealing_of(plan: Plan) -> Sealing | None:
    if not (nodes := [node for node in plan.nodes.values() if node.sealed]):
        return None
    searches = [each.generate for node in nodes for each in (node, *node.fallbacks) if each.generate]
    return Sealing(
        sorted({_as_glob(word) for node in nodes for check in node.sealed for word in mentioned(check)}),
        sorted({_as_glob(word) for node in nodes for check in node.post for word in mentioned(check)}),
        sorted({_as_glob(path) for how in searches for path in how.writes}),
    )


def _as_glob(word: str) -> str:
    return "".join(part if isinstance(part, str) else "*" for part in template(word)) if OPEN in word else word
