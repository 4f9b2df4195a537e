"""Putting a shared worker together."""

from functools import partial

from replan.activities.ledger.context import Context
from replan.activities.ledger.store import Ledger
from replan.activities.workspace import unseen
from replan.client.fitness import missing_secrets, unusable_model
from replan.client.telling import log_entry
from replan.planner.run.messages import Attempt, Draw
from replan.views.briefing import notice
from replan.workflows.shared import Duties, SharedWorker, Terms


def shared_worker(ledger: Ledger, terms: Terms, *, trust_workspaces: bool) -> SharedWorker:
    def lack(context: Context, attempt: Attempt) -> str | None:
        if why := unseen(context.workspace, None if trust_workspaces else context.workspace_mark):
            return why
        if unset := missing_secrets(context):
            return f"lacks the secret {unset}"
        if isinstance(attempt.errand, Draw) and (why := unusable_model(context)):
            return f"cannot use the run's model: {why}"
        return None

    return SharedWorker(ledger, terms, Duties(lack, partial(notice, ledger), log_entry))
