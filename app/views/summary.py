"""A run's standing and open escalations, read without touching its nodes."""

import time
from functools import cached_property

from replan.activities.home import is_held
from replan.activities.ledger import tables
from replan.activities.ledger.context import Context
from replan.activities.ledger.roster import Roster
from replan.activities.ledger.store import Ledger
from replan.planner.run.messages import Entry
from replan.views.model import Escalation, RunSummary, Standing, facts_of

_KINDS = ("status", "stopping", "escalated", "answered", "withdrawn")
_STARTING_SECONDS = 15
"""A run with no history after this long has lost the command that was to start it."""


class Outline:
    """The fold of those entries that concern the run as a whole."""

    def __init__(self, ledger: Ledger, run: tables.Run) -> None:
        self.ledger = ledger
        self.run = run
        self.seq = 0
        self.status = "running"
        self.stopping = False
        self.started: float | None = None
        self.changed = run.created
        self.escalations: dict[str, Escalation] = {}

    @classmethod
    def read(cls, ledger: Ledger, run: tables.Run) -> "Outline":
        outline = cls(ledger, run)
        for entry in ledger.entries(run.id, kinds=_KINDS):
            outline.apply(entry)
        return outline

    @property
    def ended(self) -> bool:
        return self.status in ("verified", "aborted")

    @cached_property
    def context(self) -> Context:
        return Context.of(self.run)

    def is_driven(self) -> bool:
        """Whether some process is there to take the run on: a command, or shared workers."""
        if self.context.on_workers:
            begun = self.started is not None or time.time() - self.run.created < _STARTING_SECONDS
            return begun and bool(Roster(self.ledger, self.context.pool).queues())
        return is_held(self.ledger.home.run(self.run.key).driver_lock)

    def apply(self, entry: Entry) -> None:
        data, self.seq = entry.data, entry.seq
        match entry.kind:
            case "status":
                self.status, self.changed, self.started = data["status"], entry.at, self.started or entry.at
            case "escalated":
                self.escalations[data["id"]] = Escalation(
                    self.run.id,
                    data["id"],
                    entry.node,
                    data["reason"],
                    facts_of(entry),
                    data["answers"],
                    entry.at,
                    data["about_requires"],
                )
            case "answered" | "withdrawn":
                del self.escalations[data["id"]]
            case "stopping":
                self.status, self.stopping = "running", True

    def summary(self) -> RunSummary:
        run = self.run
        standing: Standing = self.status  # type: ignore[assignment]
        if standing == "running" and not self.is_driven():
            standing = "interrupted"
        seconds = (self.changed if self.ended else time.time()) - (self.started or run.created)
        return RunSummary(run.id, run.goal, standing, run.created, round(seconds, 3), [*self.escalations.values()])


def summaries(ledger: Ledger) -> list[RunSummary]:
    """Every run, newest first."""
    return [Outline.read(ledger, run).summary() for run in ledger.runs()]


def open_escalations(ledger: Ledger) -> list[Escalation]:
    """What waits for a person in every run, oldest first."""
    from replan.views.asks import explained

    found = (explained(ledger, each) for run in summaries(ledger) for each in run.escalations)
    return sorted(found, key=lambda each: each.at)
