"""What a generator or a judge is asked. The worker adds the texts: `prompt`, `context` and earlier candidates."""

from dataclasses import replace
from typing import Any

from replan.planner.evidence import Fact
from replan.planner.plan.model import Node
from replan.planner.plan.selection import Generate
from replan.planner.run.board import Board
from replan.planner.run.candidates import Search
from replan.planner.run.guards import guard
from replan.planner.run.messages import PROPOSER, Draw, Guard, Want

_TEMPERATURES = (0.8, 0.6, 1.0)
_HINTS = (
    "Think about the edge cases first.",
    "Use the simplest approach that is correct.",
    "Start afresh, and do not assume that what is there is right.",
)
_SAME = Fact("the last reply", "something new", "the same as an earlier one")


def furnished(board: Board, id: str, search: Search, draw: Draw) -> tuple[Node, Guard | None, Draw]:
    """A draw with where its texts are and who is to answer it, and the node and guard to examine its reply by."""
    spec, want = board.current(id), draw.want
    assert want
    voices = spec.judges.models if want.judge is not None and spec.judges else (spec.generate or Generate()).models
    turn = want.sample if want.judge is None else want.judge
    shown = want.parents if want.judge is None else [want.sample]
    draw = replace(
        draw,
        voice=voices[turn % len(voices)].written() if voices else None,
        opened=search.opened,
        shown=[
            (PROPOSER if search.kind == "generate" else id, search.original(search.candidates[each]).draw)
            for each in shown
        ],
    )
    return spec, guard(board, id) if want.judge is None else None, draw


def about_candidate(board: Board, id: str, search: Search, want: Want) -> dict[str, Any]:
    spec = board.current(id)
    if want.judge is not None:
        return {"kind": "judge", "node": {"id": id, "goal": spec.goal}, "settings": {"temperature": 0}}
    how = spec.generate
    assert how
    hints = _HINTS if how.hints is None else how.hints
    asked: dict[str, Any] = {
        "node": {"id": id, "goal": spec.goal, "post": [check.written() for check in spec.post]},
        "round": want.round,
    }
    if hints and want.sample and not want.parents:
        asked["hint"] = hints[(want.sample - 1) % len(hints)]
    return asked


def facts_for(search: Search, want: Want) -> list[Fact]:
    parents = [search.candidates[each] for each in want.parents]
    repeats = any(each.same_as is not None for each in parents)
    return [*(fact for each in parents for fact in search.original(each).facts), *[_SAME] * repeats]


def model_settings(how: Generate | None, sample: int, earlier_tries: int) -> dict[str, Any]:
    """Only a node's very first sample is greedy, or each try would begin with the same one."""
    usual = _TEMPERATURES[(sample - 1) % len(_TEMPERATURES)] if sample or earlier_tries else 0
    chosen = how.temperature[sample % len(how.temperature)] if how and how.temperature else usual
    thinking = {"thinking": how.thinking} if how and how.thinking is not None else {}
    return {"temperature": chosen, "seed": 1000 * earlier_tries + sample, **thinking}
