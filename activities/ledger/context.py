"""What a run needs besides its graph, fixed when the run is created."""

import json
from dataclasses import dataclass, field
from typing import Any, Self

from replan.activities.ledger import tables


@dataclass(frozen=True)
class Context:
    workspace: str
    inputs: dict[str, Any]
    secrets: list[str]
    import_path: list[str]
    """Folders to search first for the modules that `call` names."""
    spellings: dict[str, str] = field(default_factory=dict)
    """How each numeric input that would print otherwise was typed."""
    secrets_set: list[str] = field(default_factory=list)
    """The secrets that had a value. A later worker must have them too."""
    plan_file: str | None = None
    tools: dict[str, Any] = field(default_factory=dict)
    notify: list[str] = field(default_factory=list)
    """The last two as the plan has them."""
    proposer: dict[str, Any] | None = None
    """`model` and `base_url`, or `command` and `cwd`, or empty for an object in the program."""
    needs_program: bool = False
    """It calls functions that cannot be imported, so only the program that built it can drive it."""
    pool: str | None = None
    """Which shared workers may work for it."""
    on_workers: bool = False
    """They have the whole run. Otherwise they have only the nodes that name a `queue`."""
    workspace_mark: str | None = None
    ledger_mark: str | None = None
    """Tells the ledger that the run is in from a copy of it."""
    signed_with: str | None = None
    """The fingerprint of the signing key in the settings, if there was one."""
    variables: dict[str, str] = field(default_factory=dict)
    """A mark of the value of each environment variable that the plan names."""
    succeeds: list[str] = field(default_factory=list)
    """The keys of the runs whose place it has taken: the one that it was forked from, and that one's own."""
    retried: dict[str, str] = field(default_factory=dict)
    """The nodes that a fork only tries again, each with the key of the run that its idempotency key comes from."""

    @classmethod
    def of(cls, run: tables.Run) -> Self:
        return cls(**json.loads(run.context))
