"""What a run's attempts share in one worker."""

import json
import os
import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from replan.activities.ledger import signing, tables
from replan.activities.ledger.context import Context
from replan.activities.ledger.journal import Journal
from replan.activities.ledger.store import Ledger, is_digest
from replan.activities.processes import keeper
from replan.activities.processes.calls import HOST, Calls, Functions
from replan.activities.processes.commands import Commands
from replan.activities.processes.control import Control
from replan.activities.processes.forks import Forks
from replan.activities.secrets import Secrets
from replan.activities.tools.catalogue import Catalogue
from replan.planner import limits
from replan.planner.plan import expressions
from replan.planner.plan.expressions import ExpressionError
from replan.planner.plan.inputs import as_spelt

if TYPE_CHECKING:
    import httpx

NO_OUTPUT: Any = object()
"""The action left no output: it died, was overridden, or printed more than an output may hold."""
WHY_NO_OUTPUT = f"its attempt left none, or more than the limit of {limits.OUTPUT_BYTES // limits.MB} MB"
PROPOSER_OBJECT = "<proposer>"
"""The name under which a program's own proposer stands among its functions."""
_CACHED_OUTPUTS = 6

Wording = Callable[[str], tuple[str, str, str]]
"""Gives the title, Markdown and text of a notice about an escalation."""


@dataclass(frozen=True)
class Shared:
    """What the runs of one shared worker have in common."""

    worker: str
    keepers: Forks = field(default_factory=lambda: Forks(keeper.__name__))
    hosts: Forks = field(default_factory=lambda: Forks(HOST))


class Bench:
    """One run, as a worker holds it."""

    def __init__(
        self,
        ledger: Ledger,
        run: tables.Run,
        driver_lock: BinaryIO,
        functions: Functions,
        wording: Wording,
        shared: Shared | None = None,
    ) -> None:
        self.ledger = ledger
        self.run, self.key = run.id, run.key
        self.context = Context.of(run)
        self.worker = shared.worker if shared else None
        """None in a command that drives its own run."""
        self.journal = None if shared else Journal(ledger, run.id)
        self.workspace = Path(self.context.workspace)
        self.folder = ledger.home.run(run.key)
        self.environment = {name: value for name, value in os.environ.items() if name != signing.SETTING}
        self.secrets = Secrets(self.context.secrets, self.environment, run.signing_key)
        self.control = Control()
        markers = self.secrets.markers
        self.commands = Commands(self.control, markers, shared.keepers if shared else None)
        self.calls = Calls(
            self.control,
            markers,
            driver_lock,
            self.context.import_path,
            self.environment,
            functions,
            shared.hosts if shared else None,
        )
        self.functions, self.wording, self.created = functions, wording, run.created
        self.inputs = as_spelt(self.context.inputs, self.context.spellings)
        self.tools = Catalogue(self)
        self._outputs: OrderedDict[str, Any] = OrderedDict()
        self._turn = threading.Lock()

    @cached_property
    def http(self) -> "httpx.Client":
        import httpx

        return httpx.Client(limits=httpx.Limits(max_connections=None, max_keepalive_connections=0))

    def lookup(self, path: expressions.Path) -> Any:
        """What any expression of the run can read."""
        match path:
            case ("inputs",):
                return self.inputs
            case ("secrets",):
                return self.secrets.values
            case ("nodes", str(id)):
                if (output := self.output(id)) is NO_OUTPUT:
                    raise ExpressionError(f"'{id}' has no output: {WHY_NO_OUTPUT}")
                return {"output": output}
        raise ExpressionError(f"unknown name '{path[0]}'")

    def output(self, node: str) -> Any:
        """The output of a node's last attempt."""
        receipts = self.ledger.receipts(self.run, node)
        return self.decode(receipts[0].output) if receipts else NO_OUTPUT

    def items(self, group: str) -> list[Any]:
        """What a node's `for_each` gave."""
        receipts = self.ledger.receipts(self.run, group)
        listed = next(r for r in receipts if r.outcome and json.loads(r.outcome)["result"] == "expanded")
        return self.decode(listed.output)  # type: ignore[no-any-return]

    def decode(self, packed: str | None) -> Any:
        """A stored output. Large ones are kept at hand, since every child of a `for_each` may read them."""
        if packed is None:
            return NO_OUTPUT
        if not is_digest(packed):
            return self.secrets.reveal(self.ledger.unpack(self.run, packed))
        with self._turn:
            if packed not in self._outputs:
                self._outputs[packed] = self.secrets.reveal(self.ledger.unpack(self.run, packed))
            self._outputs.move_to_end(packed)
            if len(self._outputs) > _CACHED_OUTPUTS:
                self._outputs.popitem(last=False)
            return self._outputs[packed]

    def close(self) -> None:
        self.tools.close()
        self.calls.close()
        self.commands.close()
        if "http" in vars(self):
            self.http.close()
        if not self.worker:
            self.calls.forks.close()
            self.commands.forks.close()
