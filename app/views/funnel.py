"""The words for a search as a whole: what each level let through, why it stopped, and what it cost."""

from collections.abc import Iterator

from replan.views.model import Cost, Spent
from replan.views.searches import Costs, Search, Tier
from replan.views.units import count, span
from replan.views.words import stop_text

_OUT = {
    "fail": "failed",
    "unknown": "could not be judged",
    "duplicate": "repeated another",
    "unchecked": "left unchecked",
    "pending": "under way",
}
_ANSWERS = {"accept": "a person accepted it", "reject": "a person rejected it", "retry": "a person asked for another"}


def result_text(search: Search) -> str:
    drawn, why = count(len(search.candidates), "candidate"), f": {stop_text(search.why)}" if search.why else ""
    match search.outcome:
        case "running":
            return f"{drawn} so far"
        case "paused":
            return f"paused after {drawn}{why}"
        case "abandoned":
            return f"given up after {drawn}{why}"
        case "failed":
            return f"no winner among {drawn}{why}"
    held = {True: "the node was verified with it", False: "it did not hold", None: _ANSWERS.get(search.answer or "")}
    return "; ".join(
        filter(None, [f"candidate {search.winner} won, of {len(search.candidates):,}{why}", held[search.held]])
    )


def tier_text(tier: Tier) -> str:
    """Those that did not go on."""
    return ", ".join(f"{number:,} {_OUT[verdict]}" for verdict, number in tier.verdicts.items() if verdict != "pass")


def funnel_line(search: Search) -> str:
    levels = ", ".join(f"{each.level} {each.verdicts.get('pass', 0):,} of {each.entered:,}" for each in search.funnel)
    return f"{search.strategy} drew {count(len(search.candidates), 'candidate')}" + f"; passed {levels}" * bool(levels)


def funnel_lines(search: Search) -> Iterator[str]:
    for tier in search.funnel:
        passed = tier.verdicts.get("pass", 0)
        yield f"{tier.level:10} {tier.entered:3,} in {passed:3,} passed   {tier_text(tier)}".rstrip()


def cost_texts(spent: Costs | Spent) -> dict[str, str]:
    return {name: _cost_text(getattr(spent, name)) for name in Costs.__slots__}


def _cost_text(cost: Cost) -> str:
    parts = [cost.tokens and count(cost.tokens, "token"), cost.usd and f"${cost.usd:.4f}", span(cost.seconds)]
    return ", ".join([count(cost.calls, "call"), *(part for part in parts if part)]) if cost.calls else "none"
