"""What a proposer is asked. A request is about one failure, so its size does not grow with the plan.

The worker adds what only it can see: `tools`, and a short view of the `workspace`.
"""

from itertools import islice
from typing import Any

from replan.planner.evidence import Fact
from replan.planner.plan.actions import Action, describe
from replan.planner.plan.expressions import as_text
from replan.planner.run.board import NOT_CARRIED, Board
from replan.planner.run.candidates import Search
from replan.planner.run.messages import DONE_WHEN, RequestKind, Want, split_id
from replan.planner.run.state import Trouble
from replan.planner.sampling.briefs import about_candidate, facts_for, model_settings
from replan.planner.scrutiny.pinning import is_pinned

_MOST_NEIGHBOURS, _MOST_FACTS, _MOST_QUARANTINED, _TEXT_CHARS = 4, 5, 6, 400

_NOT_SHOWN = NOT_CARRIED | {
    "for_each",
    "happened",
    "retries",
    "proposed",
    "queue",
    "sealed",
    "review",
    "score",
    "judges",
}

_EXAMPLES: dict[RequestKind, dict[str, Any]] = {
    "repair": {"action": {"run": "ls -a > all.txt"}},
    "bridge": {"nodes": {"prepare": {"run": "mkdir -p logs"}}},
    "plan": {
        "nodes": {"list": {"run": "ls docs > names.txt"}, "count": {"needs": ["list"], "run": "wc -l < names.txt"}}
    },
}
_EXAMPLE_FAILURES: dict[RequestKind, dict[str, str]] = {
    "repair": {"run": "ls --every > all.txt", "error": "ls: unrecognized option '--every'"},
}
"""What an example is the answer to. Shown an answer alone, a small model repeats the command that failed."""
_RULES: dict[RequestKind, list[str]] = {
    "repair": [],
    "bridge": ["A new step runs before the failed step, which then runs again."],
    "plan": [],
}
_ALWAYS = ['Commands run in bash. Never make up data. If nothing can work, reply {"give_up":"why"}.']


def request(board: Board, id: str, trouble: Trouble, search: Search, want: Want) -> dict[str, Any]:
    plan, kind, spec = board.state.plan, search.kind, board.spec(id)
    settings = model_settings(
        board.current(id).generate if kind == "generate" else None,
        want.sample,
        board.state.nodes[id].searches - 1 if kind == "generate" else trouble.tries[kind] - 1,
    )
    asked: dict[str, Any] = {"kind": kind, "goal": plan.goal, "sample": want.sample, "settings": settings}
    if kind in ("generate", "judge"):
        return (
            asked
            | {"facts": _told(facts_for(search, want)[: 2 * _MOST_FACTS])}
            | about_candidate(board, id, search, want)
        )
    facts = [*trouble.facts[:_MOST_FACTS], *trouble.feedback[:_MOST_FACTS], *trouble.refusals]
    rules = [*_RULES[kind], *_ALWAYS, *["There is no network."] * (not plan.sandbox.network)]
    if kind == "bridge" and is_pinned(spec):
        rules.append("The failed step's own action cannot be changed.")
    asked |= {
        "rules": rules,
        "example": _EXAMPLES[kind],
        "schema": _schema(kind, tools=bool(plan.tools)),
        "facts": _told(facts),
    }
    if kind in _EXAMPLE_FAILURES:
        asked["example_failure"] = _EXAMPLE_FAILURES[kind]
    if kind == "plan":
        return asked | {"done_when": [check.written() for check in plan.done_when]}
    shown = spec.without(_NOT_SHOWN)
    asked["node"] = {"id": split_id(id)[0] if kind == "bridge" else id} | shown.written()
    asked["quarantine"] = list(islice(reversed(board.state.quarantine.values()), _MOST_QUARANTINED))[::-1]
    if kind == "bridge":
        done = reversed(plan.nodes) if id == DONE_WHEN else spec.needs
        blocked = (after for after in board.graph.below(id) if after != DONE_WHEN)
        asked["frontier"] = [_brief(board, each) for each in islice(done, _MOST_NEIGHBOURS)]
        asked["invalidated"] = [_brief(board, each) for each in islice(blocked, _MOST_NEIGHBOURS // 2)]
    return asked


def as_feedback(action: Action, facts: list[Fact]) -> list[Fact]:
    """The failure of something that a proposer wrote, under the action's name."""
    return [Fact("proposed and failed", None, describe(action.written())), *facts]


def _brief(board: Board, id: str) -> dict[str, Any]:
    written = board.spec(id).written()
    keys = ("goal", "run", "call", "tool", "replaceable")
    return {"id": id} | {key: _short(written[key]) for key in keys if key in written}


def _told(facts: list[Fact]) -> list[dict[str, Any]]:
    return [{"where": _short(f.where), "expected": _short(f.expected), "actual": _short(f.actual)} for f in facts]


def _short(value: Any) -> Any:
    """The cause of a failure is usually at the end of what was printed."""
    text = as_text(value)
    return value if len(text) <= _TEXT_CHARS else f"{text[: _TEXT_CHARS // 4]} ... {text[-_TEXT_CHARS * 3 // 4 :]}"


def closed_object(properties: dict[str, Any], *required: str) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


def _schema(kind: RequestKind, tools: bool) -> dict[str, Any]:
    """The usual reply. `rules` admits more than this shows, such as checks on a new node."""
    text, names = {"type": "string"}, {"type": "array", "items": {"type": "string"}}
    action = {"run": text} | ({"tool": text, "with": {"type": "object"}} if tools else {})
    nodes = {"type": "object", "additionalProperties": closed_object({"goal": text, "needs": names} | action)}
    replies = {
        "repair": closed_object({"action": closed_object(action, *["run"] * (not tools))}, "action"),
        "bridge": closed_object({"nodes": nodes, "drop": names}, "nodes"),
        "plan": closed_object({"nodes": nodes}, "nodes"),
    }
    return {"anyOf": [replies[kind], closed_object({"give_up": text}, "give_up")]}
