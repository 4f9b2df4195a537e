"""Whether this process has what a run's nodes had when the run was started."""

import os

from replan.activities.ledger.context import Context
from replan.client.proposers import ProposerChoice
from replan.planner.errors import BadInput
from replan.planner.plan.model import Plan


def needs_its_program(context: Context, *, ending: bool = False) -> bool:
    """A run that is ending asks no proposer."""
    return context.needs_program or (context.proposer == {} and not ending)


def obstacle(context: Context, has_functions: bool, *, ending: bool = False) -> str | None:
    """Why this process cannot be a run's worker, if it cannot."""
    if needs_its_program(context, ending=ending) and not has_functions:
        return "uses functions or a proposer that cannot be imported; run its program again, with the same id"
    if unset := missing_secrets(context):
        return f"was started with the secret {unset}, which is not set here"
    if not ending and (why := unusable_model(context)):
        return f"cannot use its model here: {why}"
    return None


def missing_secrets(context: Context) -> str:
    return " and ".join(name for name in context.secrets_set if not os.environ.get(name))


def unusable_model(context: Context) -> str | None:
    if context.proposer and "model" in context.proposer:
        try:
            ProposerChoice(**context.proposer).settings(Plan())
        except BadInput as error:
            return str(error)
    return None
