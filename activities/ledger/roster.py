"""Which workers there are. Each renews a lease in the ledger, by the database's clock and not its own."""

from dataclasses import dataclass, replace
from typing import Literal

from sqlalchemy import Float, delete, literal_column, select, update

from replan.activities.home import Home
from replan.activities.ledger import tables
from replan.activities.ledger.store import Ledger

DEFAULT_QUEUE = "default"
BEAT_SECONDS = 1.0
_WORKERS = tables.Table.metadata.tables["workers"]
_NOW = {"sqlite": "((julianday('now') - 2440587.5) * 86400)", "postgresql": "date_part('epoch', clock_timestamp())"}
_FORGET_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True)
class Member:
    id: str
    """Its home's id, a dot, and its process's own."""
    name: str
    queues: tuple[str, ...]
    state: Literal["serving", "draining", "gone"] = "serving"
    """One that is gone is still listed until its lease ends, since it may be started again in the same home."""


def home_of(worker: str) -> str:
    return worker.partition(".")[0]


def has_died_here(home: Home, worker: str) -> bool:
    """Whether it is certain that this worker, and every function that it called, has stopped."""
    return home.has_ended(worker) and home_of(worker) == home.id


class Roster:
    """The workers of one pool: those with the same ledger, namespace and signing key."""

    def __init__(self, ledger: Ledger, pool: str | None) -> None:
        self._ledger, self._pool = ledger, pool
        self._now = literal_column(_NOW[ledger.kind], Float)

    def members(self) -> list[Member]:
        """Those whose lease holds."""
        query = select(_WORKERS).where(_WORKERS.c.pool == self._pool, _WORKERS.c.expires > self._now)
        found = [Member(r.id, r.name, tuple(r.queues.split()), r.state) for r in self._ledger.execute(query)]
        return [replace(each, state="gone") if has_died_here(self._ledger.home, each.id) else each for each in found]

    def queues(self) -> set[str]:
        """Those that are served now."""
        return {queue for each in self.members() if each.state == "serving" for queue in each.queues}

    def renew(self, member: Member, lease: float) -> None:
        changing = {"state": member.state, "expires": self._now + lease}
        row = {"id": member.id, "name": member.name, "pool": self._pool, "queues": " ".join(member.queues)}
        statement = self._ledger.insert(_WORKERS).values(row | changing)
        self._ledger.execute(statement.on_conflict_do_update(index_elements=["id"], set_=changing))

    def tidy(self) -> None:
        """Tell the other machines which of this home's workers have died, and forget those of long ago."""
        gone = [each.id for each in self.members() if each.state == "gone"]
        self._ledger.execute(update(_WORKERS).where(_WORKERS.c.id.in_(gone)).values(state="gone"))
        self._ledger.execute(delete(_WORKERS).where(_WORKERS.c.expires < self._now - _FORGET_SECONDS))
        self._ledger.home.forget_workers(_FORGET_SECONDS)
