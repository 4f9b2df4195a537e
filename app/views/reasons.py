"""The words for an escalation: what its reason means, and what each answer does about it."""

from replan.planner.run.messages import DONE_WHEN, REQUIRES
from replan.views.asks import asked_lines
from replan.views.funnel import funnel_line
from replan.views.model import Escalation
from replan.views.searches import Search
from replan.views.words import fact_text, indented

MEANINGS = {
    "exhausted": "every retry, repair and bridge that was allowed has failed",
    "requires": "something that the plan requires does not hold",
    "in_doubt": "the attempt died, and may or may not have had its effect",
    "irreversible": "an irreversible action failed",
    "review": "a check could not tell",
    "approval": "it needs approval before it starts",
    "unstable": "a bridge would change more of the plan than budget.churn allows",
    "budget": "a budget has run out",
}
_CAUSES = {
    "gave up": "the agent gave up, so there is no answer",
    "gate changed": "the gate's files have changed since the scan",
    "review check": "the answer failed a `review` check",
    "judges": "the answer passed its checks, and the judges did not pass it",
    "no check": "there is no check, so only a person can pass the answer",
    "checks": "a check could not tell whether the answer is right",
}
ARGUMENTS = {"run": " CMD", "bridge": " FILE", "budget": " KEY=VALUE"}
SEARCH_ANSWERS = ("accept", "reject", "retry", "budget")
"""Those that do something particular to a search."""

_EFFECTS: dict[str, dict[str, str]] = {
    "any": {
        "retry": "run its own action again, once you have mended the cause",
        "run": "run your command in its place; the node's checks judge it",
        "bridge": "patch this node and what follows it with the bridge in FILE",
        "accept": "count it as done; this is kept as an override, not as a passed check",
        "approve": "let it go ahead",
        "reject": "do not run it; its alternatives are tried, if it has any",
        "budget": "raise a budget, and go on with what it had stopped",
        "abort": "end the whole run",
    },
    "in_doubt": {
        "retry": "it did not happen: run it again. If it did, it happens twice",
        "accept": "it did happen: go on without running it again; this is kept as an override",
    },
    "irreversible": {
        "retry": "run the irreversible action again; see first how much of it took effect",
        "accept": "it took effect after all: go on; this is kept as an override",
    },
    "review": {
        "retry": "run the checks again; an action that has run is not repeated",
        "reject": "discard the proposer's work, and go on up the ladder",
    },
    "ask": {
        "retry": "check the same answer again",
        "accept": "pass the answer as shown; this is kept as an override, not as a passed check",
        "reject": "count it as a failed try: it goes back to the agent or, with no try left, up the ladder",
    },
    "final ask": {
        "reject": "make the item DONE for good, with no answer; `replan quest correct` gives it yours instead"
    },
    "unstable": {
        "approve": "apply the bridge that is held",
        "reject": "discard the bridge that is held; the next one is tried, if there is one",
        "budget": "raise a budget, and offer the bridge again",
    },
    "review of pre": {
        "retry": "check the precondition again; the action has not run",
        "accept": "waive the precondition, and run the action",
    },
    "generate": {
        "retry": "search again from the start",
        "accept": "count it as done with no candidate, so nothing is written; this is kept as an override",
    },
    "generate chosen": {
        "accept": "take in candidate {winner} as shown; this is kept as an override, not as a passed check",
        "reject": "discard the winner; the node fails, and goes on up the ladder",
        "retry": "discard the winner, and search again with new samples",
    },
    "generate review": {
        "retry": "check again the candidates that could not be judged, once you have mended the cause",
        "reject": "discard the candidates; the node fails, and goes on up the ladder",
    },
    "generate paused": {
        "budget": "raise a budget, and go on with this search; no candidate is drawn or checked again",
        "retry": "discard the candidates, and search again within the same budget",
    },
    "generate exhausted": {"budget": "raise a budget, and try further bridges; the search itself is not repeated"},
    REQUIRES: {
        "retry": "check `requires` again, once you have mended the cause",
        "accept": "waive `requires` for the rest of the run",
    },
    DONE_WHEN: {
        "retry": "check the finish line again, once you have mended the cause",
        "run": "run your command, then check the finish line again",
        "bridge": "add the nodes in FILE to the plan, then check the finish line again",
    },
}


def meaning_of(escalation: Escalation, search: Search | None) -> str:
    """`search` is the one behind the escalation."""
    if escalation.asked and escalation.reason == "review":
        return _CAUSES[escalation.asked.cause]
    if search and escalation.reason == "review":
        unsure = "no candidate passed, and a check could not tell of some"
        return unsure if search.winner is None else f"candidate {search.winner} won, and needs a person's decision"
    if search and search.outcome == "paused":
        return "a budget ran out before any candidate passed"
    if search and search.outcome == "failed" and escalation.reason == "exhausted":
        outage = search.why == "outage"
        return "the proposer is out of service" if outage else "no candidate passed, and nothing else mended the node"
    return MEANINGS.get(escalation.reason, escalation.reason)


def effect_of(answer: str, escalation: Escalation, search: Search | None, *, about_pre: bool = False) -> str:
    """What an answer does. `about_pre` says that the node's last attempt stopped before its action."""
    effects = _EFFECTS["any"] | _EFFECTS.get(escalation.reason, {})
    if escalation.about_requires:
        effects |= _EFFECTS[REQUIRES]
    elif escalation.node == DONE_WHEN:
        effects |= _EFFECTS[DONE_WHEN]
    elif escalation.asked and escalation.reason == "review":
        effects |= _EFFECTS["ask"] | (_EFFECTS["final ask"] if escalation.asked.final else {})
    elif search:
        outcome = search.outcome if search.escalation == escalation.id else None
        for key in ("generate", f"generate {escalation.reason}", f"generate {outcome}"):
            effects |= {each: text.format(winner=search.winner) for each, text in _EFFECTS.get(key, {}).items()}
    elif about_pre:
        effects |= _EFFECTS.get(f"{escalation.reason} of pre", {})
    return effects.get(answer, "")


def escalation_text(escalation: Escalation, search: Search | None) -> str:
    subject = " ".join(filter(None, (escalation.run, escalation.id, escalation.node)))
    answers = " | ".join(f"--{answer}{ARGUMENTS.get(answer, '')}" for answer in escalation.answers)
    particular = [each for each in escalation.answers if (search or escalation.asked) and each in SEARCH_ANSWERS]
    return "\n".join(
        [
            f"{subject}: {escalation.reason} ({meaning_of(escalation, search)})",
            *(f"    {line}" for line in (asked_lines(escalation.asked) if escalation.asked else ())),
            *([f"    {funnel_line(search)}"] if search else []),
            *(indented(fact_text(fact), 4) for fact in escalation.facts),
            f"  replan resolve {escalation.run} {escalation.id} {answers}",
            *(f"    --{each}: {effect_of(each, escalation, search)}" for each in particular),
        ]
    )
