"""Whether the checks of an `ask` hand the submission to a program, which might run it."""

from replan.planner.plan import checks
from replan.planner.plan.model import Node
from replan.planner.plan.references import sites

RUNNING_CHECKS = (checks.CommandCheck, checks.TestsCheck, checks.CallCheck)


def hands_over(node: Node) -> bool:
    """A function is offered `output` unasked. A command has it only by an expression."""
    running = [check for check in (*node.post, *node.sealed, *node.review) if isinstance(check, RUNNING_CHECKS)]
    read = (path[0] for site in sites([running, node.env]) for found in site.expressions() for path in found.paths)
    return bool(running) and (any(isinstance(check, checks.CallCheck) for check in running) or "output" in read)
