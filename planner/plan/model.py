"""A plan, its nodes and its bridges. The docstring of each field becomes its line in `replan schema`."""

from typing import Annotated

from pydantic import BeforeValidator, Field, Tag
from pydantic.json_schema import SkipJsonSchema

from replan.planner import limits
from replan.planner.plan.actions import Action
from replan.planner.plan.asks import Ask
from replan.planner.plan.checks import Check
from replan.planner.plan.selection import Generate, Judges, Score
from replan.planner.plan.tools import Effect, Tools
from replan.planner.plan.values import BY_SHAPE, Count, Data, Duration, Expression, Many, Model, Text, Variable

_EMPTY_IF_NULL = BeforeValidator(lambda value: {} if value is None else value)


class Node(Action):
    """The author's part of the six-tuple: goal, pre, action, post. A run adds evidence and state."""

    goal: Text = ""
    """What the node is for, in a sentence."""
    needs: Many[Text] = ()
    """The nodes that must be verified first."""
    pre: Many[Check] = ()
    """Checks that must hold before the action starts."""
    post: Many[Check] = ()
    """Checks that decide whether the node is done."""
    sealed: Many[Check] = ()
    """Checks that follow `post`. No proposer is told of them, or can read the files that they name."""
    review: Many[Check] = ()
    """Checks of an `ask` that follow `post`. What fails one goes to a person, and costs no try."""
    score: Score | None = None
    """Ranks the candidates of `generate` that have passed."""
    judges: Judges | None = None
    """Models that rank those candidates, or send the winner or a submission to review."""
    when: Expression | None = None
    """A CEL expression. When it is false the action is skipped, and the evidence says so."""
    for_each: (
        Annotated[Annotated[Expression, Tag("<text>")] | Annotated[list[Data], Tag("<list>")], BY_SHAPE] | None
    ) = None
    """A list, or a CEL expression that gives one. The node runs once for each `item`."""
    retries: Count = 0
    """How many more times to try the action after it fails."""
    effect: Effect = "once"
    """Whether the action may run again when an attempt died with no result."""
    happened: Many[Check] = ()
    """Checks that tell whether an attempt that died had its effect."""
    approve: bool = False
    """Wait for a person before the action starts."""
    queue: Annotated[str, Field(pattern=r"^\w[\w.-]{0,63}$")] | None = None
    """Run it only on a worker that serves this queue, as `replan worker --queue NAME` does."""
    fallbacks: Many[Action] = ()
    """Other actions for the same contract, tried in order."""
    alternatives: Many["Bridge"] = ()
    """Bridges to apply, in order, when the node has failed."""
    undo: Action | None = None
    """What reverses the node, when the run is ended with --undo. It can read the node's `output`."""
    replaceable: bool = False
    """A proposer may drop this node, or change its action and checks."""
    writes: Many[Text] = ()
    """Protected paths that a proposer may write to when it mends this node, as in .gitignore."""
    proposed: bool = False
    """A proposer wrote its action, so the node runs in the sandbox."""

    @property
    def searches(self) -> list[Generate]:
        """Its own `generate`, and those of its fallbacks."""
        return [each.generate for each in (self, *self.fallbacks) if each.generate]

    @property
    def asks(self) -> list[Ask]:
        return [each.ask for each in (self, *self.fallbacks) if each.ask]


Nodes = Annotated[dict[str, Annotated[Node, _EMPTY_IF_NULL]], _EMPTY_IF_NULL]


class Bridge(Model):
    """A patch to the part of a plan that broke."""

    nodes: Nodes = Field(default_factory=dict)
    """A new id adds a node. A known id changes only the keys given."""
    drop: Many[Text] = ()
    """Failed or invalidated nodes that are no longer needed."""


class Budget(Model):
    """The ceilings of a run."""

    repairs: Count = 2
    """A proposer's tries at each failed node. Fallbacks are free."""
    replans: Count = 3
    """Tries at a bridge in the whole run, admitted or not."""
    samples: Annotated[int, Field(ge=1)] = 3
    """Proposals drawn for each try."""
    churn: Annotated[float, Field(ge=0)] = 2.0
    """Nodes added, changed or dropped, divided by the nodes at the start."""
    tokens: Count = 200_000
    """Tokens that models may use."""
    usd: Annotated[float, Field(ge=0)] | None = None
    """Money that models may cost."""
    deadline: Duration | None = None
    """Time from the run's start after which nothing new starts, and proposers and their work are stopped."""
    sample_timeout: Duration = 180
    """How long a proposer may take over one sample."""


class Sandbox(Model):
    """What a proposer's commands may reach besides the workspace, the system's folders and the tools on PATH."""

    network: bool = False
    env: Many[Variable] = ()
    """Environment variables to pass in."""
    read: Many[Text] = ()
    """Further paths that may be read."""
    timeout: Duration = 600
    """How long one command may take."""
    memory_mb: Annotated[int, Field(ge=16)] = 4096


class Plan(Model):
    """A typed DAG of nodes, with the conditions under which it runs and counts as done."""

    goal: Text = ""
    """What the plan is for, in a sentence."""
    inputs: Annotated[dict[str, Data], _EMPTY_IF_NULL] = Field(default_factory=dict)
    """Default values that expressions read as `inputs.NAME`."""
    requires: Many[Check] = ()
    """Checks that must stay true, or the goal is out of reach."""
    done_when: Many[Check] = ()
    """The finish line, checked after all nodes."""
    alternatives: Many[Bridge] = ()
    """Bridges to apply, in order, when `done_when` has failed."""
    secrets: Many[Variable] = ()
    """Environment variables whose values are kept out of history and logs."""
    parallel: Annotated[int, Field(ge=1, le=limits.PARALLEL)] = 16
    """How many nodes may run at once."""
    budget: Annotated[Budget, _EMPTY_IF_NULL] = Field(default_factory=Budget)
    """The ceilings of a run."""
    tools: Annotated[Tools, _EMPTY_IF_NULL] = Field(default_factory=dict)
    """Python functions and MCP servers, by name. They are all that a proposer may call."""
    sandbox: Annotated[Sandbox, _EMPTY_IF_NULL] = Field(default_factory=Sandbox)
    """Widens the sandbox that a proposer's commands run in."""
    protect: Many[Text] | None = None
    """Paths that a proposer may not change, as in .gitignore. It replaces the default list."""
    writes: Many[Text] = ()
    """Protected paths that a proposer may write to after all."""
    notify: Many[Text] = ()
    """Apprise URLs that are told of each escalation."""
    remind: Duration | None = None
    """How often to tell them again while an escalation is open."""
    spellings: SkipJsonSchema[dict[str, str]] = Field(default_factory=dict)
    """Set by the loader: how each numeric input that would print otherwise, such as 1.10, was typed."""
    nodes: Nodes = Field(default_factory=dict)
    """The nodes, by id. With none, a proposer writes them from `goal` and `done_when`."""
