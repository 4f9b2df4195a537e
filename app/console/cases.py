"""An escalation as a person needs it: what happened, what was tried, and what waits for the answer."""

from replan.console.models import Case
from replan.console.searches import funnel
from replan.console.texts import action_text, fact_texts, line
from replan.planner.run.messages import Entry, split_id
from replan.views.asks import explained, unreadable
from replan.views.dossier import effects, tried_before
from replan.views.model import Escalation
from replan.views.reasons import effect_of, meaning_of
from replan.views.searches import behind
from replan.views.watched import Definition, WatchedRun, is_routine

_MOST_TRIED, _MOST_BLOCKED = 12, 6


def bare_case(escalation: Escalation, error: Exception) -> Case:
    """From the escalation alone, so that one whose run cannot be read is still listed, and can be answered."""
    return Case(
        run=escalation.run,
        run_goal="",
        id=escalation.id,
        node=escalation.node,
        goal="",
        action="",
        replacement="",
        asked=None,
        reason=escalation.reason,
        meaning=meaning_of(escalation, None),
        at=escalation.at,
        facts=fact_texts(unreadable(escalation, error).facts),
        search=None,
        tried=[],
        tried_earlier=0,
        blocked=[],
        blocked_total=0,
        answers={each: effect_of(each, escalation, None) for each in escalation.answers},
        budget={},
        can_undo=False,
    )


def case(view: WatchedRun, escalation: Escalation) -> Case:
    escalation = explained(view.ledger, escalation)
    id = escalation.node or ""
    known = id in view.nodes
    entries = view.ledger.entries(view.run.id, node=id) if id else []
    search = behind(view.ledger, escalation)
    tried = [entry for entry in tried_before(view, escalation, search) if not is_routine(entry)]
    blocked = view.shape.blocked_by(escalation)
    return Case(
        run=view.run.id,
        run_goal=view.run.goal,
        id=escalation.id,
        node=escalation.node,
        goal=view.nodes[split_id(id)[0]].goal if known else "",
        action=action_text(view.definition(id)) if known and not escalation.asked else "",
        replacement="" if escalation.asked else action_text(_replacement(entries)),
        asked=escalation.asked,
        reason=escalation.reason,
        meaning=meaning_of(escalation, search),
        at=escalation.at,
        facts=fact_texts(escalation.facts),
        search=funnel(search) if search else None,
        tried=list(map(line, tried[-_MOST_TRIED:])),
        tried_earlier=len(tried[:-_MOST_TRIED]),
        blocked=blocked[:_MOST_BLOCKED],
        blocked_total=len(blocked),
        answers=effects(view, escalation, search),
        budget=view.budget.model_dump(),
        can_undo=view.can_undo(),
    )


def _replacement(entries: list[Entry]) -> Definition:
    """The action that last took the place of the node's own, unless the node has started afresh since."""
    action: Definition = {}
    reason = None
    for entry in entries:
        match entry.kind:
            case "repair":
                action = entry.data["action"]
            case "escalated":
                reason = entry.data["reason"]
            case "answered" if entry.data["choice"] == "retry" and reason not in ("review", "in_doubt"):
                action = {}
            case "bridge":
                action = {}
    return action
