"""One strategy's try at one task, as its run's history tells it."""

from dataclasses import dataclass, field
from typing import Any

from replan.activities.selection.structure import files_of
from replan.evals.runs import Ended
from replan.views.model import facts_of
from replan.views.searches import drawn
from replan.views.words import fact_text

_CRASHES = ("exit ", "it was killed", "timed out")
"""How a --proposer program fails to reply. It has no other way to tell of an outage."""


@dataclass(frozen=True)
class Settled:
    round: int
    level: str
    fate: str


@dataclass
class Trial:
    task: str
    strategy: str
    repeat: int
    run: str = ""
    accepted: bool = False
    right: bool | None = None
    """What the oracle says of the accepted work, if there are both."""
    objection: str | None = None
    error: str | None = None
    """Why it says nothing about the strategy. It is then left out of every figure."""
    stop: str = ""
    tokens: int = 0
    usd: float = 0.0
    seconds: float | None = None
    """None if it was interrupted."""
    calls: int = 0
    cancelled: int = 0
    cancelled_tokens: int = 0
    flaws: list[str] = field(default_factory=list)
    """Why each reply that could not be read was of no use."""
    candidates: list[Settled] = field(default_factory=list)
    """In the order in which they were asked for."""


def _stop(ended: Ended) -> str:
    if chosen := ended.of("chosen"):
        return str(chosen[-1].data["why"])
    return next((str(each.data["reason"]) for each in ended.of("escalated")), "aborted")


def _replies(ended: Ended) -> list[dict[str, Any]]:
    """The samples that became candidates. Others were cancelled, or could not be afforded."""
    draws = {entry.data["draw"] for entry in ended.of("candidate")}
    return [entry.data for entry in ended.of("sample") if entry.data["attempt"] in draws]


def search_error(ended: Ended) -> str | None:
    """What ended the search through no fault of the strategy, if anything did."""
    told = [fact for entry in ended.of("escalated") for fact in facts_of(entry)]
    stop = _stop(ended)
    if stop == "outage":
        return next((f"the proposer: {f.actual}" for f in told if f.where == "the proposer"), "the proposer: an outage")
    flaws = [each.get("flaw", "") for each in _replies(ended)]
    if flaws and all(flaw.startswith(_CRASHES) for flaw in flaws):
        return f"the proposer: {flaws[0]}"
    if ended.interrupted and any(fact.where == "budget.deadline" for fact in told):
        return "its deadline passed while the eval was interrupted"
    if stop == "aborted" or not ended.of("search"):
        return fact_text(told[0]) if told else "its run was aborted"
    return None


def check_error(ended: Ended) -> str | None:
    """Why a run of checks alone has no verdict, if it has none."""
    reasons = [each.data["reason"] for each in ended.of("escalated")]
    return None if ended.view.status == "verified" or reasons == ["exhausted"] else objection(ended) or "it was aborted"


def objection(ended: Ended) -> str | None:
    return next((fact_text(fact) for entry in ended.of("escalated") for fact in facts_of(entry)), None)


def read_trial(task: str, strategy: str, repeat: int, ended: Ended) -> Trial:
    view, replies = ended.view, _replies(ended)
    cancelled = [each.data["tokens"] for each in ended.of("sample") if each.data.get("flaw") == "cancelled"]
    paid = {each.data["attempt"] for each in ended.of("sample") if each.data["tokens"]}
    settled = {entry.data["candidate"]: entry.data for entry in ended.of("candidate")}
    end = next((entry.at for entry in ended.of("escalated")), view.changed)
    return Trial(
        task,
        strategy,
        repeat,
        run=view.run.id,
        accepted=view.status == "verified",
        error=search_error(ended),
        stop=_stop(ended),
        tokens=view.spent.tokens,
        usd=view.spent.usd,
        seconds=None if ended.interrupted or not view.started else round(end - view.started, 3),
        calls=len(paid | {each["attempt"] for each in replies}),
        cancelled=sum(map(bool, cancelled)),
        cancelled_tokens=sum(cancelled),
        flaws=[each["flaw"] for each in replies if "flaw" in each],
        candidates=[Settled(each["round"], each["level"], each["fate"]) for _, each in sorted(settled.items())],
    )


def winner_of(ended: Ended) -> dict[str, str]:
    chosen = ended.of("chosen")[-1].data["candidate"]
    draw = next(each.data["draw"] for each in ended.of("candidate") if each.data["candidate"] == chosen)
    return files_of(drawn(ended.view.ledger, ended.view.run.id, draw).reply or {})
