"""Looking after runs: the dossier of an escalation, exporting and forking a run, and removing those that have ended."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, overload

from replan.activities.ledger.store import Ledger
from replan.api.plan import Plan
from replan.api.runs import blocking, drive_here
from replan.client.files import read_plan
from replan.client.fork import Draft, Fork, ForkStatus
from replan.client.gc import Collection, collect
from replan.client.memory import collecting_seldom
from replan.views import dossier as dossiers
from replan.views import export as exports
from replan.views.status import RunView

PlanSource = Plan | str | os.PathLike[str] | None
"""A plan, or the path of its file. With none, a fork takes its parent's."""


def dossier(run: str, escalation: str | None = None) -> dossiers.Dossier:
    """Everything about an escalation. Without an id: the oldest open one or, with none open, the last."""
    with collecting_seldom(), Ledger() as ledger:
        return dossiers.dossier(ledger, run, escalation)


@overload
def export(run: str, out: None = None, *, node: str | None = None) -> Iterator[exports.Record]: ...
@overload
def export(run: str, out: str | os.PathLike[str], *, node: str | None = None) -> int: ...
def export(
    run: str, out: str | os.PathLike[str] | None = None, *, node: str | None = None
) -> Iterator[exports.Record] | int:
    """A record of each search, one at a time. With `out` they are written there as JSON Lines, and counted."""

    def read() -> Iterator[exports.Record]:
        with ledger:  # It connects again if it must.
            yield from records

    with Ledger() as ledger:
        records = exports.records(ledger, run, node)
        return read() if out is None else exports.save(records, out)


def _draft(
    ledger: Ledger, run: str, start: str, plan: PlanSource, inputs: Mapping[str, Any] | None, **more: Any
) -> Draft:
    if plan is None:
        return Draft(ledger, run, start, inputs=inputs, **more)
    if isinstance(plan, Plan):
        return Draft(ledger, run, start, plan=plan.model, file=plan._file, inputs=inputs, **more)
    return Draft(ledger, run, start, plan=read_plan(Path(plan), inputs), file=Path(plan), **more)


def preview_fork(
    run: str,
    start: str,
    *,
    plan: PlanSource = None,
    inputs: Mapping[str, Any] | None = None,
    ignore_edits: Sequence[str] = (),
    repeat: bool = False,
) -> Fork:
    """What `fork` would reuse, and why not the rest. Nothing is stored."""
    with collecting_seldom(), Ledger() as ledger:
        return _draft(ledger, run, start, plan, inputs, ignore_edits=ignore_edits, repeat=repeat).fork


async def afork(
    run: str,
    start: str,
    *,
    plan: PlanSource = None,
    id: str | None = None,
    inputs: Mapping[str, Any] | None = None,
    wait: bool = False,
    proposer: Any = None,
    ignore_edits: Sequence[str] = (),
    repeat: bool = False,
) -> ForkStatus:
    """Run again from the node `start`, as a new run that reuses whatever else is verified and unchanged.

    `proposer` takes the place of the old run's, which is not at hand if it was an object. An edit to a file that
    a glob of `ignore_edits` names runs nothing again. `repeat` lets `once` nodes run again unasked, in either run.
    """
    with collecting_seldom(), Ledger() as ledger:
        draft = _draft(
            ledger, run, start, plan, inputs, id=id, proposer=proposer, ignore_edits=ignore_edits, repeat=repeat
        )
        created = draft.store()
        view = RunView(ledger, created.run)
        await drive_here(view, created.functions, None, wait)
        return ForkStatus.of(view, draft.fork)


fork = blocking(afork)


def gc(*runs: str, older_than: str | float | None = None, dry_run: bool = False) -> Collection:
    """Remove these ended runs or, with none named, all that ended longer ago than `older_than`: by default 30d."""
    with Ledger() as ledger:
        return collect(ledger, runs, older_than, dry_run=dry_run)
