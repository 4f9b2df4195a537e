"""A node's searches, folded from that node's history: each candidate, how far it climbed, and what came of it."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, Literal, get_args

from replan.activities.ledger.store import Ledger
from replan.planner.evidence import CheckRecord, Fact
from replan.planner.run.messages import CANDIDATE, PROPOSER, Entry, Level, RequestKind
from replan.views.model import Cost, Escalation, facts_of

LEVELS: tuple[Level, ...] = get_args(Level)
Passage = Literal["pass", "fail", "unknown", "duplicate", "unchecked", "pending"]
Ending = Literal["running", "paused", "chosen", "failed", "abandoned"]
_LEAVES_AS: dict[str, Passage] = {"passed": "pass", "failed": "fail", "checking": "pending", "judging": "pending"}


@dataclass(slots=True)
class Candidate:
    index: int
    draw: int
    """The number of its receipt under `@proposer`."""
    tokens: int = 0
    usd: float = 0.0
    fate: str = "checking"
    """checking or judging; then passed, failed, unknown, duplicate or unchecked."""
    level: Level = "duplicates"
    """Where it stands, or where it left."""
    verdicts: dict[Level, Passage] = field(default_factory=dict)
    """For each level that it came to."""
    round: int = 0
    parents: list[int] = field(default_factory=list)
    same_as: int | None = None
    vet: int | None = None
    """The number of its checks' receipt under `@candidate`."""
    score: float | None = None
    marks: list[float | None] = field(default_factory=list)
    rating: float | None = None
    judged: list[int] = field(default_factory=list)
    """The numbers of its judges' receipts under `@proposer`."""
    facts: list[Fact] = field(default_factory=list)
    """As a proposer may be told them, so with nothing of a sealed check."""


@dataclass(frozen=True, slots=True)
class Tier:
    """One level of the funnel."""

    level: Level
    entered: int
    verdicts: dict[Passage, int]


@dataclass(slots=True)
class Costs:
    generation: Cost = field(default_factory=Cost)
    verification: Cost = field(default_factory=Cost)
    tools: Cost = field(default_factory=Cost)


@dataclass(slots=True)
class Search:
    node: str
    id: int
    """0 if the history does not number its searches."""
    kind: RequestKind
    strategy: str
    began: float
    ended: float | None = None
    outcome: Ending = "running"
    """`paused` is at a ceiling that a person may raise."""
    why: str | None = None
    """The rule that stopped it."""
    winner: int | None = None
    held: bool | None = None
    """Whether the node was then verified with the winner. None if no check has settled that."""
    escalation: str | None = None
    """The last one that was raised about this search itself."""
    answer: str | None = None
    """What a person chose there."""
    candidates: dict[int, Candidate] = field(default_factory=dict)
    discarded: list[int] = field(default_factory=list)
    """The receipts of draws that gave no candidate: cancelled, too late, unaffordable or lost to an outage."""
    funnel: list[Tier] = field(default_factory=list)
    """The levels that a candidate came to."""
    cost: Costs = field(default_factory=Costs)

    @property
    def is_open(self) -> bool:
        return self.outcome in ("running", "paused")


@dataclass(frozen=True)
class Drawn:
    """What a draw's receipt holds."""

    request: dict[str, Any]
    reply: dict[str, Any] | None
    flaw: str | None
    proposer: str | None
    changes: str | None


def searches(ledger: Ledger, run: str, node: str, *, before: int | None = None) -> list[Search]:
    """Oldest first. With `before`, as they stood before that entry."""
    entries = [*ledger.entries(run, node=node), *ledger.entries(run, kinds=["stopping"])]
    entries = sorted((each for each in entries if before is None or each.seq < before), key=lambda each: each.seq)
    fold = _Fold(node)
    for entry, following in zip_longest(entries, entries[1:]):
        if entry.kind == "stopping":  # What an abort takes back has not failed.
            fold.close(entry, "abandoned")
            fold.current = None
        else:
            fold.apply(entry, following)
    for search in fold.found:
        _tally(ledger, run, search)
    return fold.found


def searching_nodes(ledger: Ledger, run: str) -> list[str]:
    """In the order of their first searches."""
    return list(dict.fromkeys(entry.node or "" for entry in ledger.entries(run, kinds=["search", "sample"])))


def behind(ledger: Ledger, escalation: Escalation, *, before: int | None = None) -> Search | None:
    """The `generate` search that led to an escalation, if one did."""
    if not escalation.node or escalation.about_requires or escalation.reason not in ("review", "budget", "exhausted"):
        return None
    found = [
        each for each in searches(ledger, escalation.run, escalation.node, before=before) if each.kind == "generate"
    ]
    return found[-1] if found and (escalation.reason != "review" or found[-1].escalation == escalation.id) else None


def drawn(ledger: Ledger, run: str, number: int) -> Drawn:
    receipt = ledger.receipt(run, PROPOSER, number)
    if not receipt:  # It was cancelled before it began.
        return Drawn({}, None, "cancelled", None, None)
    kept = ledger.unpack(run, receipt.output or "{}")
    flaw = (json.loads(receipt.outcome or "{}").get("sample") or {}).get("flaw")
    changes = json.loads(receipt.evidence).get("changes")
    return Drawn(kept.get("request", {}), kept.get("reply"), flaw, kept.get("proposer"), changes)


def checked(ledger: Ledger, run: str, candidate: Candidate) -> tuple[list[CheckRecord], list[str]]:
    """Each check's verdict, and the notes. Sealed checks' facts are among them, so these are never for a request."""
    receipt = ledger.receipt(run, CANDIDATE, candidate.vet) if candidate.vet else None
    evidence = json.loads(receipt.evidence) if receipt else {}
    records = [
        CheckRecord(each["stage"], each["check"], each["verdict"], [Fact(**fact) for fact in each["facts"]])
        for each in evidence.get("checks", ())
    ]
    return records, evidence.get("notes", [])


class _Fold:
    def __init__(self, node: str) -> None:
        self.node = node
        self.found: list[Search] = []
        self.current: Search | None = None
        """The search that is going on, or whose winner has yet to prove itself."""
        self._by_id: dict[int, Search] = {}
        self._refusal: list[Fact] = []

    def apply(self, entry: Entry, following: Entry | None) -> None:
        data, search = entry.data, self._by_id.get(entry.data.get("search", 0))
        match entry.kind:
            case "search":
                self._begin(entry, "generate")
            case "sample" if data["request"] == "judge" and not search:
                pass  # A panel on a submission, which is no search.
            case "sample":
                self._on_sample(entry, search, following)
            case "refused":
                self._refusal = facts_of(entry)
            case "vetted" if search:
                search.cost.verification.add(data["seconds"])
                if search.is_open and (candidate := search.candidates.get(data["candidate"])):
                    candidate.vet, candidate.fate = data["attempt"], "judging"
            case "candidate" if search:
                self._on_candidate(entry, search)
            case "chosen" if search:
                search.winner, search.why, search.ended = data["candidate"], data["why"], entry.at
                search.outcome = "failed" if search.winner is None else "chosen"
                in_review = following and following.kind == "escalated" and following.data["reason"] == "review"
                self.current = search if in_review or search.winner is not None else None
        if self.current and entry.kind != "sample":
            if self.current.is_open and not self.current.id:
                _read_unnumbered(self.current, entry)
            self._follow(self.current, entry)

    def close(self, entry: Entry, outcome: Ending) -> None:
        if (search := self.current) and search.is_open:
            search.outcome, search.ended, self.current = outcome, entry.at, None
            for candidate in search.candidates.values():
                candidate.fate = "unchecked" if candidate.fate in ("checking", "judging") else candidate.fate

    def _begin(self, entry: Entry, kind: RequestKind) -> Search:
        self.close(entry, "abandoned" if self.current and self.current.id else "failed")
        id, strategy = entry.data.get("search", 0), entry.data.get("strategy", "feedback")
        self.current = self._by_id[id] = search = Search(self.node, id, kind, strategy, entry.at)
        search.began -= entry.data.get("seconds", 0.0)
        self.found.append(search)
        return search

    def _on_sample(self, entry: Entry, search: Search | None, following: Entry | None) -> None:
        data, then, self._refusal = entry.data, following and following.kind, []
        if not search or (not search.id and (not search.is_open or (then == "try" and search.candidates))):
            search = self._begin(entry, data["request"])
        cost = search.cost.verification if data["request"] == "judge" else search.cost.generation
        cost.add(data.get("seconds", 0.0), data["tokens"], data["usd"])
        index = data.get("candidate", len(search.candidates))
        if data["request"] == "judge":
            if search.is_open:
                search.candidates[index].fate = "judging"
            search.candidates[index].judged.append(data["attempt"])
            return
        # A reply that is malformed or cut off is a candidate, and is turned down at once.
        settled = following and then == "candidate" and following.data["draw"] == data["attempt"]
        if search.is_open and ("reply" in data or settled or then in ("try", "refused")):
            candidate = search.candidates[index] = Candidate(index, data["attempt"], data["tokens"], data["usd"])
            if (why := data.get("reply", {}).get("give_up")) is not None:
                candidate.fate, candidate.level = "failed", "structure"
                candidate.facts = [Fact("the proposer gave up", None, why)]
        else:
            search.discarded.append(data["attempt"])

    def _on_candidate(self, entry: Entry, search: Search) -> None:
        data = entry.data
        candidate = search.candidates.setdefault(data["candidate"], Candidate(data["candidate"], data["draw"]))
        for key in ("vet", "round", "parents", "level", "fate", "same_as", "score", "marks", "rating"):
            setattr(candidate, key, data.get(key, getattr(candidate, key)))
        candidate.facts = facts_of(entry) or (self._refusal if candidate.level == "structure" else [])

    def _follow(self, search: Search, entry: Entry) -> None:
        """What the rest of the node's history says of the current search."""
        data, is_trial = entry.data, search.kind == "bridge"
        if "tool_seconds" in data:
            search.cost.tools.add(data["tool_seconds"])
        match entry.kind:
            case "escalated" if search.is_open and data["reason"] == "exhausted":
                search.why = "outage" if any(fact.where == "the proposer" for fact in facts_of(entry)) else None
                self.close(entry, "failed")
            case "escalated":
                search.escalation, search.answer = data["id"], None
                if search.is_open and data["reason"] == "budget":
                    search.outcome, search.why = "paused", data["facts"][0]["where"].removeprefix("budget.")
            case "answered" if data["id"] == search.escalation:
                self._on_answer(search, entry)
            case "verified" | "kept" if search.outcome == "chosen":
                search.held, self.current = None if data.get("override") else True, None
            case "attempt" if search.outcome == "chosen" and data["result"] in ("failed", "unmet") and not is_trial:
                search.held, self.current = False, None
            case "bridge" if data.get("taken_back") and is_trial and search.outcome == "chosen":
                search.held, self.current = False, None
            case "bridge" | "repair" if data["origin"] != "proposer":
                self.close(entry, "abandoned" if search.id else "failed")
                self.current = None

    def _on_answer(self, search: Search, entry: Entry) -> None:
        search.answer = choice = entry.data["choice"]
        checks_again = choice == "retry" and search.outcome == "failed"
        if checks_again or (choice == "budget" and search.outcome == "paused"):
            search.outcome, search.why, search.ended = "running", None, None
        elif search.is_open:
            self.close(entry, "abandoned")
        elif choice == "reject" or (choice == "retry" and search.kind == "generate"):
            self.current = None


def _read_unnumbered(search: Search, entry: Entry) -> None:
    """Such a history has no `candidate` or `chosen`. What follows a sample tells what became of it."""
    last = search.candidates.get(len(search.candidates) - 1)
    if not last or last.fate != "checking":
        return
    if entry.kind == "refused":
        last.fate, last.level, last.facts = "failed", "structure", facts_of(entry)
    elif entry.data.get("origin") == "proposer" or entry.data.get("reason") == "unstable":
        last.fate, search.winner, search.outcome = "passed", last.index, "chosen"
        search.why, search.ended = "certified", entry.at


def _tally(ledger: Ledger, run: str, search: Search) -> None:
    search.candidates = dict(sorted(search.candidates.items()))
    candidates = search.candidates.values()
    for candidate in candidates:
        if candidate.fate == "judging":
            candidate.level = "judges"
        elif candidate.level == "duplicates" and candidate.fate in ("checking", "unchecked", "unknown"):
            candidate.level = "post"
    levels: set[str] = {"structure", "duplicates", *(each.level for each in candidates)}
    levels |= {"score" for each in candidates if each.score is not None and each.fate == "passed"}
    if highest := max(candidates, key=lambda each: LEVELS.index(each.level), default=None):
        levels |= {check.stage for check in checked(ledger, run, highest)[0]}
    ladder = [level for level in LEVELS if level in levels]
    for candidate in candidates:
        candidate.verdicts = dict.fromkeys(ladder[: ladder.index(candidate.level)], "pass")
        candidate.verdicts[candidate.level] = _LEAVES_AS.get(candidate.fate, candidate.fate)  # type: ignore[arg-type]
    search.funnel = list(_tiers(search, ladder))


def _tiers(search: Search, ladder: list[Level]) -> Iterator[Tier]:
    for level in ladder:
        if verdicts := Counter(each.verdicts[level] for each in search.candidates.values() if level in each.verdicts):
            yield Tier(level, verdicts.total(), {key: verdicts[key] for key in get_args(Passage) if verdicts[key]})
