"""Reading the run that a fork comes from: its plan as it stands, and what each node left behind."""

import hashlib
import json
import math
import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

from replan.activities.ledger import tables
from replan.activities.ledger.store import Ledger, Receipt, is_digest
from replan.activities.secrets import Secrets
from replan.planner.errors import BadInput
from replan.planner.plan.actions import Action
from replan.planner.plan.expressions import OPEN, ExpressionError
from replan.planner.plan.model import Node, Plan
from replan.planner.recovery.reuse import Definitions, Past
from replan.planner.run.messages import split_id
from replan.views.searches import drawn, searches
from replan.views.status import RunView

HAD_APPROVE = "had_approve"
"""Set in a reused outcome whose node lost its `approve`, so that a fork of the fork can give it back."""
WROTE = "wrote"
"""Set in a reused outcome to the digests of the files that its search wrote, since the search itself is not copied."""
_NO_FILE = "a folder or device"
_SETTLED = ("verified", "failed", "died", "opened")


class Parent:
    def __init__(self, ledger: Ledger, run: tables.Run) -> None:
        self.ledger, self.run = ledger, run
        self.context: dict[str, Any] = json.loads(run.context)
        self.workspace = Path(self.context["workspace"])
        self.view = RunView(ledger, run)
        self.first_plan = Plan.model_validate_json(ledger.get(run.id, run.plan))
        self.definitions = Definitions(self.first_plan.nodes)
        self._ran_as: dict[str, Node] = {}
        self._searched: set[str] = set()
        self._undone: set[str] = set()
        self._began: dict[str, float] = {}
        self.stand_ins: defaultdict[str, list[Action]] = defaultdict(list)
        """The last action that took the place of each node's own."""
        self._secrets = Secrets(self.context["secrets"], os.environ, run.signing_key)
        self.view.catch_up()  # It may start from a snapshot, and so gives only the end of the history.
        for entry in ledger.entries(run.id, kinds=("bridge", "executing", "undo", "search", "repair")):
            data, id = entry.data, entry.node or ""
            if entry.kind == "bridge":
                nodes = {id: Node.model_validate(written) for id, written in data["nodes"].items()}
                self.definitions.apply(data["origin"], nodes, data["drop"])
            elif entry.kind == "executing" and (node := self.definitions.actual.get(split_id(id)[0])):
                self._ran_as[id] = self._ran_as.get(id, node) if data["step"] == "recheck" else node
                if data["step"] not in ("recheck", "deliver"):
                    self._began[id] = entry.at
            elif entry.kind == "undo" and "attempt" in data:
                self._undone.add(id)
            elif entry.kind == "search":
                self._searched.add(id)
            elif entry.kind == "repair":
                self.stand_ins[id] = [Action.model_validate(data["action"])]
        self.attempts: defaultdict[str, list[tuple[Receipt, dict[str, Any]]]] = defaultdict(list)
        """Each node's receipts with their outcomes, oldest first."""
        for receipt in ledger.all_receipts(run.id):
            self.attempts[receipt.node].append((receipt, json.loads(receipt.outcome or "{}")))

    def require_still(self) -> None:
        """Refuse a run that is at work, or that stopped in the middle of an action."""
        id, standing = self.run.id, self.view.summary().status
        ways = f"let it finish or wait, or end it with `replan cancel {id}`"
        if standing == "running":
            raise BadInput(f"run {id} is running, so it and a fork could both do the same work; {ways}")
        for node, attempts in self.attempts.items() if not self.view.ended else ():
            if attempts and attempts[-1][0].stage != "finished":
                raise BadInput(
                    f"run {id} was interrupted in the middle of '{node}', which a fork could repeat; "
                    f"settle that with `replan resume {id}` or `replan cancel {id}`"
                )

    def require_unchanged(self) -> None:
        id = self.run.id
        if self.ledger.key_of(id) != self.run.key:
            raise BadInput(f"run {id} was removed while it was being forked")
        if self.ledger.entries(id, after=self.view.seq, kinds=("status", "answered", "stopping")):
            raise BadInput(f"run {id} went on while it was being forked; try again")

    def plan(self) -> Plan:
        """The plan with the bridges of authors and people applied."""
        nodes = self.definitions.trusted()
        for id in nodes.keys() & self.attempts.keys():
            if any(outcome.get(HAD_APPROVE) for _, outcome in self.attempts[id]):
                nodes[id] = nodes[id].model_copy(update={"approve": True})
        return self.first_plan.model_copy(update={"nodes": nodes})

    def listing(self, group: str) -> tuple[Receipt, dict[str, Any]] | None:
        """The attempt that listed the items of a `for_each`."""
        return next((each for each in reversed(self.attempts[group]) if each[1].get("result") == "expanded"), None)

    def pasts(self, unlisted: Iterable[str] = ()) -> dict[str, Past]:
        """`unlisted` names the secrets to look for in the outputs."""
        pasts, unlisted = {}, list(unlisted)
        for id in [*self.view.nodes, *(self.attempts.keys() - self.view.nodes.keys())]:
            if definition := self._ran_as.get(id) or self.definitions.actual.get(split_id(id)[0]):
                pasts[id] = self._past(id, definition, unlisted)
        return pasts

    def _past(self, id: str, definition: Node, unlisted: list[str]) -> Past:
        node, attempts = self.view.nodes.get(id), self.attempts[id]
        if not attempts:
            return Past(definition, accepted=bool(node and node.override))
        (last, outcome), listing = attempts[-1], self.listing(id)
        passed = outcome.get("result") == "verified"
        judged = outcome.get("result") == "unjudged" and node is not None and not node.override
        verified = (passed or judged) and node is not None and node.state == "verified"
        only_asked = definition.ask is not None and not self.stand_ins[id]  # Asking has no effect.
        acts = [] if listing else [end for receipt, end in attempts if receipt.began and not end.get("skipped")]
        # An interrupted run may have a verdict that its history never received.
        untold = passed and node is not None and not verified
        undone = id in self._undone
        outputs = b"".join(self._output(each[0]) for each in (attempts[-1], listing) if each) if unlisted else b""
        return Past(
            definition,
            verified=verified,
            accepted=bool(node and node.override),
            undone=undone,
            began=min(self._began.get(id, math.inf), last.began or math.inf),
            ended=outcome.get("ended", 0.0),
            digests=_checked(json.loads(last.evidence)) | self.wrote(id) if verified else {},
            secrets=frozenset(name for name in unlisted if f"[secret {name} ".encode() in outputs),
            items=node.items if node and listing else None,
            started=bool(acts),
            in_doubt=(undone and not passed)
            or (bool(acts) and not only_asked and (untold or acts[-1].get("result") not in _SETTLED)),
            proposed=node is not None and node.origin == "proposer",
        )

    def wrote(self, id: str) -> dict[str, str]:
        """The digest of each file that the node's last attempt took in from a search."""
        if id not in self._searched:
            return dict(self.attempts[id][-1][1].get(WROTE, {}))
        search = [each for each in searches(self.ledger, self.run.id, id) if each.kind == "generate"][-1]
        if not search.held or search.winner is None:  # Another action verified it.
            return {}
        files = (drawn(self.ledger, self.run.id, search.candidates[search.winner].draw).reply or {}).get("files") or {}
        digests = {}
        for name, text in files.items():
            with suppress(ExpressionError):  # Without the secret that it holds, the file counts as changed.
                text = self._secrets.reveal(text)
            digests[os.path.normpath(name)] = hashlib.sha256(text.encode(errors="replace")).hexdigest()
        return digests

    def was_at_work(self, moment: float) -> bool:
        """Whether some attempt was under way then."""
        starts, ends = self._spans
        return bool(before := bisect_right(starts, moment)) and moment <= ends[before - 1]

    @cached_property
    def _spans(self) -> tuple[list[float], list[float]]:
        attempts = (each for attempts in self.attempts.values() for each in attempts)
        spans = sorted((it.began, end.get("ended", math.inf)) for it, end in attempts if it.began)
        return [began for began, _ in spans], list(accumulate((ended for _, ended in spans), max))

    def output(self, id: str) -> Any:
        return json.loads(self._output(self.attempts[id][-1][0]) or "null") if self.attempts.get(id) else None

    def items(self, group: str) -> Any:
        return json.loads(self._output(listing[0])) if (listing := self.listing(group)) else []

    def _output(self, receipt: Receipt) -> bytes:
        packed = receipt.output or ""
        return self.ledger.get(self.run.id, packed) if is_digest(packed) else packed.encode()

    def files(self, paths: Iterable[str]) -> dict[str, str | None]:
        """What is now at each of these checked paths."""

        def found(name: str) -> str | None:
            with suppress(OSError, ExpressionError):
                path = self.workspace / self._secrets.reveal(name)
                if not path.is_file():
                    return _NO_FILE if path.exists() else None
                with path.open("rb") as file:
                    return hashlib.file_digest(file, "sha256").hexdigest()
            return None

        return {name: found(name) for name in set(paths)}


def _checked(evidence: dict[str, Any]) -> dict[str, str]:
    """What an attempt's checks found at each path. A folder has no digest, so only its check names it."""
    passed = (each["check"] for each in evidence.get("checks", ()) if each["verdict"] == "pass")
    named = [check.removeprefix("file: ") for check in passed if check.startswith("file: ") and OPEN not in check]
    found = dict.fromkeys(named, _NO_FILE) | evidence.get("digests", {})
    return {str(Path(path)): digest for path, digest in found.items()}
