"""A run's standing and open escalations, read without touching its nodes."""

import time
from collections.abc import Iterable
from functools import cached_property

from replan.activities.home import is_held
from replan.activities.ledger import reading, tables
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
        return cls.of_each(ledger, [run])[0]

    @classmethod
    def of_each(cls, ledger: Ledger, runs: Iterable[tables.Run]) -> "list[Outline]":
        outlines = {run.id: cls(ledger, run) for run in runs}
        for id, entries in reading.entries_by_run(ledger, list(outlines), _KINDS).items():
            for entry in entries:
                outlines[id].apply(entry)
        return list(outlines.values())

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
    return [outline.summary() for outline in Outline.of_each(ledger, ledger.runs())]


def waiting(ledger: Ledger, runs: Iterable[tables.Run] | None = None) -> list[Escalation]:
    """What waits for a person in these runs, or else in every run, oldest first."""
    runs = reading.runs_named(ledger, list(reading.open_counts(ledger))) if runs is None else runs
    outlines = Outline.of_each(ledger, runs)
    return sorted((each for outline in outlines for each in outline.escalations.values()), key=lambda each: each.at)


def open_escalations(ledger: Ledger) -> list[Escalation]:
    """The same, with what each `ask` asked."""
    from replan.views.asks import explained

    return [explained(ledger, each) for each in waiting(ledger)]
