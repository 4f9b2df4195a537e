"""The ledger's tables. A change here needs a migration in `migrations/versions`."""

from sqlalchemy import Index, MetaData
from sqlmodel import Field, SQLModel


class Table(SQLModel):
    metadata = MetaData()  # Apart from the tables of a program that imports replan.


class Run(Table, table=True):
    __tablename__ = "runs"

    id: str = Field(primary_key=True)
    key: str
    """Random. It names the run's workflow, queue and folder, and is part of its idempotency keys."""
    signing_key: str
    """Random, and never shown. It signs the run's Temporal payloads."""
    goal: str
    plan: str
    """The digest of the plan as it started, inputs included."""
    context: str
    """JSON: a `Context`."""
    created: float


class Event(Table, table=True):
    """Append-only. The key makes a second write of the same event harmless."""

    __tablename__ = "events"
    __table_args__ = (Index("events_by_node", "run", "node"), Index("events_by_kind", "run", "kind", "seq"))

    run: str = Field(primary_key=True)
    seq: int = Field(primary_key=True)
    at: float
    node: str | None
    kind: str
    data: str
    """JSON."""


class Receipt(Table, table=True):
    """Committed before an action starts, again when it has acted, and again when it has been judged."""

    __tablename__ = "receipts"

    run: str = Field(primary_key=True)
    node: str = Field(primary_key=True)
    number: int = Field(primary_key=True)
    stage: str
    """claimed, started, acted or finished. Only shared workers claim an attempt before they start it."""
    began: float | None
    outcome: str | None
    """JSON: an `Outcome`."""
    evidence: str
    """JSON: an `Evidence`."""
    output: str | None
    """JSON, or the digest of a blob of JSON. Null when there is no output."""
    owner: str | None
    """The shared worker that has it. Null for a command that drives its own run."""
    epoch: int = Field(sa_column_kwargs={"server_default": "0"})
    """Raised by each new owner. A write with an older one is refused."""
    starter: str | None
    """The worker whose home holds its files, and which may still be acting if it is not the owner."""


class Blob(Table, table=True):
    """Each belongs to one run, so that removing a run needs no count of references."""

    __tablename__ = "blobs"

    run: str = Field(primary_key=True)
    digest: str = Field(primary_key=True)
    content: bytes


class Item(Table, table=True):
    """An `ask`, as the history last told of it, and its lease."""

    __tablename__ = "items"
    __table_args__ = (
        Index("items_in_turn", "run", "state", "place"),
        Index("items_by_agent", "run", "state", "agent", "place"),
    )

    run: str = Field(primary_key=True)
    node: str = Field(primary_key=True)
    place: int
    seq: int
    """Of the entry that it follows."""
    state: str
    tries: int
    facts: str
    """JSON."""
    opened: int | None
    """The attempt whose receipt holds its brief."""
    lease: float
    agent: str | None
    until: float


class Log(Table, table=True):
    """The end of a log that a shared worker wrote, for readers on other machines."""

    __tablename__ = "logs"

    run: str = Field(primary_key=True)
    node: str = Field(primary_key=True)
    number: int = Field(primary_key=True)
    name: str = Field(primary_key=True)
    """Its path in the attempt's folder."""
    content: bytes


class Worker(Table, table=True):
    """One `replan worker` process."""

    __tablename__ = "workers"

    id: str = Field(primary_key=True)
    name: str
    pool: str
    queues: str
    """With spaces between."""
    state: str
    expires: float
    """When its lease ends, by the database's clock."""


class Identity(Table, table=True):
    """One random row, which keeps apart the workers of two ledgers."""

    __tablename__ = "identity"

    id: str = Field(primary_key=True)
