"""What goes into the state machine (events) and what comes out (commands). Time arrives with each event."""

from dataclasses import dataclass, field
from typing import Any, Literal

from replan.planner.evidence import Fact, Ruling
from replan.planner.plan.model import Bridge, Budget, Node, Sandbox
from replan.planner.plan.tools import Effect

REQUIRES = "@requires"
DONE_WHEN = "@done_when"
"""The plan's own checks run as nodes that have a `post` and no action."""
PROPOSER = "@proposer"
CANDIDATE = "@candidate"
"""Whose receipts and logs those of a proposer's samples are, and those of the checks of a search."""

Step = Literal["act", "recheck", "expand", "gather", "undo", "deliver"]
"""What an attempt is for: pre, action and post; post alone; listing a `for_each`; collecting it; reversing a node;
taking in work that was done elsewhere."""
Level = Literal["structure", "duplicates", "post", "sealed", "score", "judges"]
RequestKind = Literal["repair", "bridge", "plan", "generate", "judge"]
ItemState = Literal["TODO", "PASS", "REVIEW", "DONE"]

Result = Literal[
    "verified",
    "expanded",  # for_each gave its items
    "opened",  # pre holds and the brief is written, so the work can be asked for
    "unjudged",  # a submission passed its checks, and the judges come next
    "unmet",  # a pre check failed, so the action did not start
    "failed",  # the action or a post check failed
    "unknown",  # a check could not tell
    "died",  # no result, and it is safe to run again
    "in_doubt",  # no result, and it may have had its effect
    "cancelled",
    "rehearsed",  # it passed in the sandbox, and is now to run for real
    "unboxed",  # it belongs in the sandbox, and none can start
]

Choice = Literal["retry", "run", "bridge", "accept", "approve", "reject", "budget", "abort"]


def child_id(group: str, index: int) -> str:
    return f"{group}[{index}]"


def split_id(node: str) -> tuple[str, int | None]:
    """The id that the author wrote and, for a child of `for_each`, its index."""
    group, _, index = node.partition("[")
    return group, int(index[:-1]) if index else None


@dataclass(slots=True)
class Guard:
    """How to hold an attempt that runs or judges a proposer's work. Paths are patterns, as in .gitignore."""

    action: bool
    """The action runs in the sandbox. The checks always do."""
    rehearsal: bool
    """The action is the author's, tried on a proposer's code before it may run outside. Nothing is committed."""
    layer: int
    """The number of the attempt whose changes are judged."""
    settings: Sandbox
    seconds: float
    always: list[str]
    protect: list[str] | None
    """None for the default list, to which the next three add."""
    scripts: list[str]
    """Plain paths."""
    claimed: list[str]
    """Files whose mere existence would verify a pinned node."""
    if_older: list[str]
    """Plain paths, protected if they were there before the work that is judged, as the expected side of a `diff` is."""
    nonempty: list[str]
    """Files whose mere existence would end the run."""
    authored: bool
    """The plan has an author's nodes, and is not only a goal."""
    writes: list[str]
    own: str
    """The author's text of the node. What a verified node checked is protected unless this names it."""


@dataclass(slots=True)
class Sealing:
    """The words that may be paths: of the sealed checks, of the visible ones beside them, and of `writes`."""

    sealed: list[str]
    shown: list[str]
    written: list[str]


@dataclass(slots=True)
class Want:
    """A draw that a search has asked for."""

    sample: int
    round: int = 0
    parents: list[int] = field(default_factory=list)
    judge: int | None = None
    """It is this judge's view of the sample, and not the sample itself."""


Source = tuple[str, int]
"""The node and number of a receipt."""


@dataclass(slots=True)
class Draw:
    """Errand: ask the proposer for one sample."""

    node: str
    request: dict[str, Any]
    tokens: int
    usd: float | None
    seconds: float
    """For one call."""
    patience: float
    """For all calls together, when there are outages."""
    kind: Literal["draw"] = "draw"
    search: int = 0
    want: Want | None = None
    shared: list[str] = field(default_factory=list)
    """Of these ceilings it holds only a share, so it asks for more sooner than cut a reply short."""
    unforeseen: int = 0
    voice: dict[str, Any] | None = None
    """Who answers, if not the run's proposer."""
    opened: int = 0
    shown: list[Source] = field(default_factory=list)
    """The candidates to revise, merge or judge."""


@dataclass(slots=True)
class Vet:
    """Errand: run a candidate's checks, or rehearse its steps, in a sandbox that is then thrown away."""

    node: str
    search: int
    candidate: int
    draw: int = 0
    opened: int = 0
    scores_any: bool = False
    """Score it even if `post` fails."""
    steps: list["Attempt"] = field(default_factory=list)
    kind: Literal["vet"] = "vet"


@dataclass(slots=True)
class Vetted:
    level: Level
    verdict: Ruling
    progress: float
    score: float | None = None


@dataclass(slots=True)
class Delivery:
    """The winner of a search or a submission, for an attempt to take in."""

    opened: int
    source: Source | None = None
    vet: int | None = None
    data: str | None = None
    """A submission: JSON, or the digest of a blob of it."""


@dataclass(slots=True)
class TakeBack:
    """Errand: reverse the commits of these attempts, in this order."""

    node: str
    commits: list[tuple[str, int]]
    kind: Literal["take_back"] = "take_back"
    to: Literal["gone", "aside", "in"] = "gone"
    """What is only set `aside` is kept, and a later errand brings it `in` again."""


@dataclass(slots=True)
class Notice:
    """Errand: tell one of the plan's `notify` targets of an escalation."""

    escalation: str
    target: int
    failures: int = 0
    again: bool = False
    """It is a reminder, or a later try at one that failed."""
    others: int = 0
    """How many further escalations this notice stands for."""
    kind: Literal["notice"] = "notice"


Errand = Draw | Vet | TakeBack | Notice
"""Work that belongs to no node. It has a receipt like an attempt, and takes no slot."""


@dataclass(slots=True)
class Need:
    """What a draw should hold, going by one that was made."""

    tokens: int = 0
    usd: float = 0.0
    unforeseen: int = 0
    """The tokens that it took beyond any estimate or cap. Of a program's, that is all."""

    def __or__(self, other: "Need") -> "Need":
        return Need(max(self.tokens, other.tokens), max(self.usd, other.usd), max(self.unforeseen, other.unforeseen))


@dataclass(slots=True)
class Sample:
    """What came of a draw: a reply, or a `flaw` that says why there is none."""

    reply: dict[str, Any] | None = None
    flaw: str | None = None
    stop: Literal["outage", "tokens", "usd"] | None = None
    """The flaw is not the proposer's, so no sample is spent."""
    tokens: int = 0
    usd: float = 0.0
    tools: dict[str, Effect] = field(default_factory=dict)
    """The tools that the request offered."""
    need: Need | None = None
    key: str = ""
    """For a `generate` candidate of sound structure: what its duplicates share."""


@dataclass(slots=True)
class Attempt:
    """One go at a node. Its receipt is keyed by `node` and `number`, so sending it twice is harmless."""

    node: str
    number: int
    step: Step
    spec: Node
    begun: bool = False
    """The machine already shows the node as executing."""
    guard: Guard | None = None
    errand: Errand | None = None
    delivery: Delivery | None = None
    sealing: tuple[Sealing, ...] = ()
    submitted: dict[str, list[str]] | None = None
    """Which of `output`, `item` and `nodes.ID` stand for a submission, each with its `allow_hosts`."""


@dataclass(slots=True)
class Outcome:
    """How an attempt ended. Output and evidence stay in the ledger."""

    result: Result
    began: float | None
    """When `pre` had passed. None if it never did."""
    ended: float
    facts: list[Fact] = field(default_factory=list)
    items: int = 0
    skipped: bool = False
    reused: bool = False
    """It was verified in the run that this one was forked from."""
    changes: str | None = None
    """What a sandboxed action brought into the workspace."""
    changed_code: bool = False
    sample: Sample | None = None
    vetted: Vetted | None = None
    queued: float = 0.0
    """The seconds of it spent on the ledger or on reaching a function, which more lanes would not shorten."""

    @property
    def seconds(self) -> float:
        return round(self.ended - self.began, 3) if self.began else 0.0


@dataclass(slots=True)
class Lane:
    """Command: run these attempts in order for as long as each is verified and quick."""

    id: int
    attempts: list[Attempt]
    patient: bool = False
    """The others need the first attempt, so the lane stays with it however long it takes."""
    stop: bool = False
    """The run is ending: start nothing, end what runs, and report what had finished."""
    dismissed: bool = False
    """Its one errand is no longer wanted: end it, and report what it had cost."""
    cleanup: bool = False
    """The run has stopped, and this reverses some of its work."""
    slots: int = 1
    """With more, its attempts are calls that do not need one another, and so many may be under way at once."""
    hopeful: bool = False
    """It is only a guess that they are quick, so it reports sooner if one is not."""
    after: list[Source] = field(default_factory=list)
    """It went out early. Its one attempt starts only if these are verified."""
    recorded: int = 0
    """How much of the history the ledger had when this was sent. If it has less now, it has lost receipts too."""


@dataclass(slots=True)
class Sleep:
    """Command: send `Woke` at this time."""

    node: str
    """Or, for a notice, `ESCALATION/TARGET` after an @."""
    until: float


@dataclass(slots=True)
class Entry:
    """One line of a run's history."""

    seq: int
    at: float
    node: str | None
    kind: str
    data: dict[str, Any]


@dataclass(slots=True)
class Record:
    """Command: append these to the ledger."""

    entries: list[Entry]


@dataclass(slots=True)
class Report:
    """Event: a lane came back with the outcomes of its first attempts."""

    lane: int
    outcomes: list[Outcome]
    running: bool = False
    """The next attempt is under way. Those after it never started."""
    began: float | None = None
    """When the running attempt's `pre` had passed."""


@dataclass(slots=True)
class Woke:
    """Event: a node's pause before a retry is over."""

    node: str


@dataclass(slots=True)
class Answer:
    """Event: a person answered an escalation or, with none named, cancelled the run."""

    escalation: str | None
    choice: Choice
    who: str
    note: str | None = None
    run: str | None = None
    bridge: Bridge | None = None
    budget: Budget | None = None
    undo: bool = False


@dataclass(slots=True)
class Submission:
    """Event: an agent has answered an `ask`, or given up on it."""

    node: str
    id: str
    data: str | None = None
    give_up: str | None = None
    corrector: str | None = None
    """The person who gives this in place of an answer that is in review."""


Event = Report | list[Report] | Woke | Answer | Submission
Command = Lane | Sleep | Record
