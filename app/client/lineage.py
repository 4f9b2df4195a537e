"""Keeping a run and its forks from doing the same work. A fork names its ancestors, and they are never written to."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from sqlalchemy import select

from replan.activities.ledger import tables
from replan.activities.ledger.context import Context
from replan.activities.ledger.store import Ledger
from replan.planner.errors import BadInput

if TYPE_CHECKING:
    from replan.client.parent import Parent

_RUNS = tables.Table.metadata.tables["runs"]


def forks_of(ledger: Ledger, run: tables.Run) -> Iterator["Parent"]:
    """Those that have taken its place, and their own forks."""
    for row in ledger.execute(select(_RUNS).where(_RUNS.c.context.contains(run.key)).order_by(_RUNS.c.created)):
        if run.key in Context.of(fork := tables.Run(**row._mapping)).succeeds:
            from replan.client.parent import Parent

            yield Parent(ledger, fork)


def require_no_successor(ledger: Ledger, run: tables.Run) -> None:
    """Refuse to take a run on if one of its forks has done, or may yet do, what it has left to do."""
    pasts = None
    for fork in forks_of(ledger, run):
        from replan.client.parent import Parent
        from replan.planner.recovery.reuse import contested

        pasts, new = pasts or Parent(ledger, run).pasts(), fork.run.id
        if both := contested(pasts, fork.pasts(), fork_ended=fork.view.ended):
            free = f"`replan gc {new}`" if fork.view.ended else f"`replan cancel {new}`"
            raise BadInput(
                f"run {run.id} could repeat '{both[0]}', which its fork {new} has taken over; "
                f"end it with `replan cancel {run.id}` or, to go on with it all the same, drop the fork with {free}"
            )
