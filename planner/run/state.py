"""The whole state of a run, as one value that survives a trip through JSON."""

from dataclasses import dataclass, field
from typing import Any, Literal

from replan.planner.evidence import Fact
from replan.planner.plan.actions import Action
from replan.planner.plan.model import Bridge, Node, Plan
from replan.planner.plan.tools import Effect
from replan.planner.run.candidates import Search
from replan.planner.run.messages import Delivery, ItemState, Lane, Need, Notice, Outcome, RequestKind, Step
from replan.planner.run.states import State

RULES = 3
"""Those of a new run. From 2 on, bridges are rehearsed, dropped searches cancelled, and quick nodes fused more.
From 3 on, reports are taken together, a lane may hold several slots or go out early, the checks that are given a
submission are sandboxed by default, trials take turns, and code that cannot be rehearsed needs approval."""

Origin = Literal["author", "proposer", "person"]
Status = Literal["new", "running", "waiting", "stopping", "verified", "aborted"]
Reason = Literal["exhausted", "requires", "in_doubt", "irreversible", "review", "approval", "unstable", "budget"]


@dataclass(slots=True)
class Trouble:
    """How far a node has climbed the ladder since it last had a fresh start."""

    facts: list[Fact] = field(default_factory=list)
    unmet: bool = False
    """The last failure was of `pre`, so the action is not at fault."""
    retries: int = 0
    deaths: int = 0
    fallbacks: int = 0
    action: Action | None = None
    """What runs in place of the node's own action."""
    origin: Origin = "author"
    waive_pre: bool = False
    feedback: list[Fact] = field(default_factory=list)
    """Why the proposer's last work failed. `facts` stays about the author's."""
    refusals: list[Fact] = field(default_factory=list)
    """Why its last sample was not admitted."""
    tries: dict[RequestKind, int] = field(default_factory=dict)
    given_up: list[RequestKind] = field(default_factory=list)
    search: Search | None = None
    spares: list[dict[str, Any]] = field(default_factory=list)
    """Bridges that a rehearsal could not rule out, and that were not the first choice."""


@dataclass(slots=True)
class Asked:
    """Where an `ask` stands, as an agent sees it."""

    opened: int
    """The number of the attempt whose receipt holds the brief."""
    state: ItemState = "TODO"
    tries: int = 0
    submission: str | None = None
    """The one that is being checked, or that settled it."""
    failed: str | None = None
    """The one that failed last."""
    gave_up: bool = False
    corrector: str | None = None
    """The person whose answer it has, if not an agent's."""


@dataclass(slots=True)
class NodeState:
    state: State = "pending"
    step: Step = "act"
    """What its next attempt is for."""
    number: int = 1
    """The number of its next attempt, or of the one under way."""
    held: bool = False
    """It waits for a pause to end, for `requires` or for a person."""
    approved: bool = False
    bare: bool = False
    """This one action may run outside the sandbox: a person allowed it, or it is the author's and was rehearsed."""
    tainted: bool = False
    """It stands downstream of a proposer's work."""
    skipped: bool = False
    layer: int = 0
    """The number of its last attempt that ran the action."""
    origin: Origin = "author"
    """Who wrote its definition."""
    items: int = 0
    """How many children its `for_each` made."""
    bridges: int = 0
    """How many of its alternatives were tried."""
    searches: int = 0
    stale: bool = False
    """A bridge changed its definition while its attempt was under way."""
    trouble: Trouble | None = None
    delivery: Delivery | None = None
    """What its next attempt takes in."""
    asked: Asked | None = None


@dataclass(slots=True)
class Escalation:
    id: str
    node: str | None
    reason: Reason
    facts: list[Fact]
    about_requires: bool = False
    bridge: Bridge | None = None
    """The bridge that `unstable` holds back."""
    origin: Origin = "author"
    """Who wrote that bridge."""
    unboxed: bool = False
    """To approve is to run a proposer's work with no sandbox."""


@dataclass(slots=True)
class Trial:
    """A proposer's bridge, until the node that it is to mend is verified."""

    until: list[str]
    """That node or, if the bridge dropped it, those that took its place."""
    added: list[str]
    before: dict[str, Node]
    """The nodes that it changed or dropped, as they were."""
    work: list[str]
    """The signatures of what it put ahead."""
    trouble: Trouble
    commits: list[tuple[str, int]] = field(default_factory=list)
    code: bool = False
    """It changed code, which the node that it is to mend may run."""
    status: Literal["open", "lost", "taking_back"] = "open"
    irreversible: bool = False
    """It was lost when an irreversible action failed, so a person comes next."""
    files: Literal["out", "entering", "in", "leaving"] = "out"
    """Where it stands with its turn in the workspace."""
    bystanders: dict[str, int] = field(default_factory=dict)
    """The number of each attempt that was under way when its turn began."""
    clash: list[Fact] = field(default_factory=list)
    """Why its files could not be put back after a wait. A person comes next."""


@dataclass(slots=True)
class Withheld:
    """A verdict that waits for a trial's turn to end, or to begin."""

    outcome: Outcome | None
    told: dict[str, Any]


@dataclass(slots=True)
class Requirements:
    """Where the check of `requires` stands. Nothing new starts unless it holds."""

    status: Literal["due", "checking", "escalated", "holds", "waived"] = "due"
    number: int = 1
    waiting: list[str] = field(default_factory=list)
    """Failed nodes that the next check will speak for."""
    covered: list[str] = field(default_factory=list)
    """Failed nodes that the check under way speaks for."""
    stopped: list[str] = field(default_factory=list)
    """Those of either kind that failed while it did not hold."""


@dataclass(slots=True)
class Spent:
    repairs: int = 0
    replans: int = 0
    touched: int = 0
    """Nodes that bridges added, changed or dropped."""
    tokens: int = 0
    usd: float = 0.0


@dataclass(slots=True)
class RunState:
    plan: Plan
    """The plan as it stands, with every admitted bridge applied."""
    proposer: bool = False
    rules: int = 1
    """A run keeps the rules that it began under, so that its history replays. See `RULES`."""
    on_workers: bool = False
    """Shared workers have it, so its attempts may be on different machines."""
    status: Status = "new"
    started: float = 0.0
    first_size: int = 0
    nodes: dict[str, NodeState] = field(default_factory=dict)
    dropped: dict[str, int] = field(default_factory=dict)
    """The next attempt number of each node that left the plan, in case its id comes back."""
    requires: Requirements = field(default_factory=Requirements)
    lanes: dict[int, Lane] = field(default_factory=dict)
    sleeps: dict[str, float] = field(default_factory=dict)
    escalations: dict[str, Escalation] = field(default_factory=dict)
    """The open ones."""
    quarantine: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Every action that failed, by signature."""
    asking: list[str] = field(default_factory=list)
    """The nodes that wait their turn for a sample."""
    vetting: list[str] = field(default_factory=list)
    """A node for each candidate whose checks are due."""
    parked: dict[str, list[str]] = field(default_factory=dict)
    leaders: dict[str, str] = field(default_factory=dict)
    """For each `for_each`: the failed items that wait for a bridge, and the one that it is asked for."""
    trials: dict[str, Trial] = field(default_factory=dict)
    """By the node that each is to mend."""
    withheld: dict[str, Withheld] = field(default_factory=dict)
    misled: dict[str, tuple[int, str]] = field(default_factory=dict)
    """Attempts that ran beside files which were then taken out: each one's number, and whose bridge it was."""
    tried: list[list[str]] = field(default_factory=list)
    """The `work` of each bridge behind which a node failed again."""
    tools: dict[str, Effect] = field(default_factory=dict)
    changes: dict[str, str] = field(default_factory=dict)
    """What each of a proposer's verified actions did, for whoever must approve what builds on it."""
    notices: list[Notice] = field(default_factory=list)
    """Those that wait their turn."""
    reminders: dict[str, tuple[float, Notice]] = field(default_factory=dict)
    undo: bool = False
    """The run is being ended with --undo."""
    to_undo: list[str] | None = None
    """The nodes still to reverse, taken from the end. None until the run has stopped."""
    errands_made: int = 0
    searches_made: int = 0
    needs: dict[str, Need] = field(default_factory=dict)
    """The most that a draw of each kind has needed."""
    spent: Spent = field(default_factory=Spent)
    pace: int = 0
    """How many attempts fill a lane's time, going by how quick the last ones were. 0 before the first report."""
    streak: int = 0
    """How many attempts in a row have been quick."""
    lanes_made: int = 0
    escalations_made: int = 0
    seq: int = 0
    """The number of the last entry in the history."""

    @property
    def ended(self) -> bool:
        return self.status in ("verified", "aborted")


def origin_of(proposed: bool, bridge: Origin) -> Origin:
    """Whose a node is after a bridge. One that a proposer only put work ahead of is still its author's."""
    return "proposer" if proposed else "author" if bridge == "proposer" else bridge
