"""replan runs a long task as a typed plan that survives crashes, mends itself, and hands over with evidence."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from replan.activities.attempts.web import NoReply as NoReply
    from replan.activities.attempts.web import fetch as fetch
    from replan.activities.processes.invoke import CallContext as CallContext
    from replan.activities.processes.invoke import context as context
    from replan.activities.proposers.base import Outage as Outage
    from replan.api.keeping import afork as afork
    from replan.api.keeping import dossier as dossier
    from replan.api.keeping import export as export
    from replan.api.keeping import fork as fork
    from replan.api.keeping import gc as gc
    from replan.api.keeping import preview_fork as preview_fork
    from replan.api.plan import Plan as Plan
    from replan.api.quests import Quest as Quest
    from replan.api.runs import acancel as acancel
    from replan.api.runs import aresolve as aresolve
    from replan.api.runs import aresume as aresume
    from replan.api.runs import cancel as cancel
    from replan.api.runs import history as history
    from replan.api.runs import inbox as inbox
    from replan.api.runs import resolve as resolve
    from replan.api.runs import resume as resume
    from replan.api.runs import runs as runs
    from replan.api.runs import status as status
    from replan.planner.errors import BadInput as BadInput
    from replan.planner.errors import EngineError as EngineError
    from replan.planner.errors import PlanError as PlanError
    from replan.planner.errors import ReplanError as ReplanError
    from replan.planner.evidence import Fact as Fact
    from replan.planner.evidence import Verdict as Verdict
    from replan.planner.plan.actions import Action as Action
    from replan.planner.plan.model import Bridge as Bridge
    from replan.planner.plan.model import Budget as Budget
    from replan.planner.plan.model import Node as Node
    from replan.views.model import RunStatus as RunStatus

# Names load at first use, so that `replan --help` and the helper processes import almost nothing.
_HOMES = {
    "activities.attempts.web": "NoReply fetch",
    "activities.processes.invoke": "CallContext context",
    "activities.proposers.base": "Outage",
    "api.keeping": "afork dossier export fork gc preview_fork",
    "api.plan": "Plan",
    "api.quests": "Quest",
    "api.runs": "acancel aresolve aresume cancel history inbox resolve resume runs status",
    "planner.errors": "BadInput EngineError PlanError ReplanError",
    "planner.evidence": "Fact Verdict",
    "planner.plan.actions": "Action",
    "planner.plan.model": "Bridge Budget Node",
    "views.model": "RunStatus",
}

if not TYPE_CHECKING:
    __all__ = [name for names in _HOMES.values() for name in names.split()]

    def __getattr__(name: str) -> Any:
        for module, names in _HOMES.items():
            if name in names.split():
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module 'replan' has no attribute {name!r}")
