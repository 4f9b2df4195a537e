"""The task queues of a pool of shared workers, and what travels on them."""

from dataclasses import dataclass, field

from replan.activities.ledger.roster import DEFAULT_QUEUE
from replan.planner.run.messages import Attempt, Lane, Report, split_id
from replan.planner.run.state import RunState


def runs_queue(pool: str) -> str:
    """For workflows, their history, and lanes that need looking into. Every worker of the pool serves it."""
    return f"replan-{pool}"


def lanes_queue(pool: str, queue: str) -> str:
    return f"replan-{pool}:{queue}"


def own_queue(pool: str, worker: str) -> str:
    return f"replan-{pool}@{worker}"


@dataclass(slots=True)
class Routed(RunState):
    """A run's state, with what only its workflow needs to know."""

    pool: str = ""
    roamed: bool = False
    """A lane has gone to a shared worker."""
    searchable: bool = False
    """Its namespace has replan's search attributes."""

    def queue_of(self, attempt: Attempt) -> str | None:
        """None for the command that drives the run."""
        spec = self.plan.nodes[split_id(attempt.node)[0]] if attempt.step == "undo" else attempt.spec
        return spec.queue or (DEFAULT_QUEUE if self.on_workers else None)


@dataclass(slots=True)
class Trip:
    """A lane on its way to a worker."""

    lane: Lane
    queue: str | None
    declined: dict[str, str] = field(default_factory=dict)
    """The workers that would not take it, and why."""


@dataclass(slots=True)
class Landing:
    """A report and the worker that made it, or else the worker to try next. With neither, back to the queue."""

    report: Report | None
    worker: str | None
    declined: dict[str, str] = field(default_factory=dict)
