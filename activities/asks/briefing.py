"""What an agent is told of one item. It is written once, when the node opens."""

from replan.activities.attempts.scope import Scope
from replan.activities.selection.briefing import Brief
from replan.planner.run.messages import split_id


def brief_for(scope: Scope, began: float) -> Brief:
    ask = scope.attempt.spec.ask
    assert ask
    item = {} if split_id(scope.attempt.node)[1] is None else scope.lookup(("item",))
    fields = {key: it for key, it in item.items() if key not in ask.hide} if isinstance(item, dict) else {"item": item}
    return Brief(scope.text(ask.prompt), began=began, example=scope.data(ask.example), fields=fields)
