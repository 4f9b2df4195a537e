"""What an agent reads. Each text ends with the one thing to do next."""

import json
import shlex

from replan.planner.evidence import Fact
from replan.planner.plan.expressions import as_text
from replan.quests.desk import AGENT
from replan.quests.model import Judged, Tally, Turn
from replan.views.words import fact_text, indented, one_line

FINISHED = "No item remains. The work is finished."
FOR_A_PERSON = "Not finished: no item is open now, but more may open, and the run waits for a person"


def next_command(quest: str, agent: str = AGENT) -> str:
    return shlex.join(["replan", "quest", "next", quest, *["--agent", agent] * (agent != AGENT)])


def turn_text(quest: str, agent: str, turn: Turn) -> str:
    again = next_command(quest, agent)
    if turn.finished:
        return FINISHED
    if turn.waits_for == "person":
        return f"{FOR_A_PERSON} (see `replan inbox`). Once they have answered, run: {again}"
    if turn.item is None:
        held = f"Not finished: {turn.remaining:,} remain, and other agents hold them all."
        return f"{held} A lease ends within {turn.wait:g} s. Wait a little, then run: {again}"
    submit = shlex.join(["replan", "quest", "submit", quest, turn.item])
    parts = [f"Item {turn.item} ({turn.remaining:,} remaining)", (turn.prompt or "").strip()]
    if turn.fields:
        parts.append("\n".join(f"{one_line(key)}: {one_line(as_text(value))}" for key, value in turn.fields.items()))
    if turn.facts:
        parts.append(f"The last answer failed ({turn.tries} so far):\n{_facts(turn.facts)}")
    example = "JSON" if turn.example is None else json.dumps(turn.example, ensure_ascii=False)
    what = "your answer as JSON" if turn.example is None else "your own values in place of the example's"
    parts.append(f"Submit it, with {what}:\n  {submit} --data {shlex.quote(example)}")
    parts.append(f"If it cannot be done, do not guess:\n  {submit} --give-up 'why'")
    parts.append(f"Then, until no item remains:\n  {again}")
    return "\n\n".join(parts)


def judged_text(judged: Judged) -> str:
    headline = {
        "PASS": "PASS.",
        "REVIEW": "REVIEW: a person will look at it. Leave it, and go on.",
        "TODO": f"FAIL ({judged.tries} so far). Correct it, and submit again.",
        "DONE": "FAIL. That was its last try, so the item is DONE. Go on.",
        "RECOVERING": "FAIL. Its tries are used up, so the plan takes it over, and may ask for it again. Go on.",
    }[judged.state]
    left = left_text(judged) + " Ask for the next item." * (not judged.finished)
    return "\n".join([headline, *filter(None, [_facts(judged.facts)]), *[left] * (judged.state != "TODO")])


def corrected_text(judged: Judged) -> str:
    if judged.state == "PASS":
        return "PASS."
    then = "Correct it again, or answer it in `replan inbox`."
    return "\n".join(
        ["REVIEW: the gate does not pass your answer, which now stands there.", _facts(judged.facts), then]
    )


def left_text(judged: Judged) -> str:
    if judged.remaining:
        return f"Not finished: {judged.remaining:,} remaining."
    return "No item remains." if judged.finished else "Not finished: the run goes on, and may ask for more."


def tally_text(tally: Tally, cancellation: str | None) -> str:
    names = ["TODO", "PASS", "REVIEW", "DONE", *["RECOVERING"] * bool(tally.RECOVERING), "remaining"]
    advice = cancellation or "`replan inbox` shows those in REVIEW." * bool(tally.REVIEW)
    return "\n".join(filter(None, ["  ".join(f"{name} {getattr(tally, name):,}" for name in names), advice]))


def _facts(facts: list[Fact]) -> str:
    return "\n".join(indented(fact_text(fact), 2) for fact in facts)
