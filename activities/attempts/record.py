"""What an attempt writes into its receipt: its stage, evidence, output and outcome, all with secrets masked."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from replan.activities.attempts.bench import NO_OUTPUT
from replan.activities.attempts.scope import Scope
from replan.activities.ledger.journal import Journal
from replan.activities.ledger.store import Receipt
from replan.activities.processes.control import Fenced
from replan.activities.processes.invoke import strict_json, too_large
from replan.planner import limits
from replan.planner.evidence import CheckRecord, Evidence, Fact
from replan.planner.plan.expressions import as_text
from replan.planner.plan.values import too_deep
from replan.planner.run.messages import Outcome, Result

OUTCOME = TypeAdapter(Outcome)
EVIDENCE = TypeAdapter(Evidence)
_NONE = Evidence()
_FACT_CHARS = 1500
_MOST_FACTS = 20
_LOG_BYTES = 64 * 1024
_MOST_LOGS = 22
_STALL_SECONDS = 1.0


class Record:
    def __init__(self, scope: Scope, receipt: Receipt | None, on_begin: Callable[[float], None]) -> None:
        self.scope, self.bench = scope, scope.bench
        if receipt and receipt.owner != self.bench.worker:
            raise Fenced
        self.resumed = receipt is not None and receipt.stage != "claimed"
        """An earlier worker started this attempt."""
        self.receipt = receipt or Receipt(self.bench.run, scope.attempt.node, scope.attempt.number, "started")
        self.receipt.stage = self.receipt.stage if self.resumed else "started"
        self.on_begin = on_begin
        self.journal: Journal | None = None
        """What to write through, if this process has the attempt to itself."""
        self.queued = 0.0
        self.is_followed = False
        """The next attempt's first step is to commit its own receipt, which can take this one along."""

    def earlier(self) -> Receipt | None:
        """The receipt of the node's attempt before this one."""
        receipts = self.bench.ledger.receipts(self.bench.run, self.receipt.node)
        return next((each for each in receipts if each.number < self.receipt.number), None)

    def begin(self) -> float:
        self.receipt.began = self.receipt.began or time.time()
        self.on_begin(self.receipt.began)
        return self.receipt.began

    def keep(self, output: Any) -> list[Fact]:
        """Make this the attempt's output, or give the facts of why it cannot be."""
        if output is NO_OUTPUT:
            return []
        if isinstance(output, dict | list) and too_deep(output):
            return [Fact("output", f"nesting of at most {limits.NESTING} levels", "more")]
        try:
            content = strict_json(self.bench.secrets.mask(output))
        except ValueError as error:
            return [Fact("output", "a JSON value", str(error))]
        if not isinstance(output, str) and len(content) > limits.OUTPUT_BYTES:
            return [too_large("output", len(content))]
        self.scope.output, self.receipt.output = output, self.bench.ledger.pack(self.bench.run, content)
        return []

    def finish(self, result: Result, facts: list[Fact] | None = None, **more: Any) -> Outcome:
        began, skipped = self.receipt.began, self.scope.evidence.skipped
        if result == "verified":
            more |= {"changes": self.scope.evidence.changes, "changed_code": self.scope.evidence.changed_code}
        outcome = Outcome(result, began, time.time(), self._storable(facts or []), skipped=skipped, **more)
        self.receipt.stage, self.receipt.outcome = "finished", OUTCOME.serializer.to_json(outcome).decode()
        outcome.queued = self.queued
        if self.bench.worker:
            self.bench.ledger.keep_logs(self.receipt, _log_ends(self.scope.folder, self.bench.worker))
        self.save(wait=not (result == "opened" or (result == "verified" and self.is_followed)))
        return outcome

    def save(self, *, wait: bool = True) -> None:
        """Raises Fenced if the attempt is no longer this thread's."""
        evidence, mask = self.scope.evidence, self.bench.secrets.mask
        if evidence.checks or evidence.digests:
            checks = [CheckRecord(c.stage, c.check, c.verdict, self._storable(c.facts)) for c in evidence.checks]
            evidence = replace(evidence, checks=checks, digests=mask(evidence.digests))
        self.receipt.evidence = (
            "{}" if evidence == _NONE else EVIDENCE.dump_json(evidence, exclude_defaults=True).decode()
        )
        began = time.time()
        if self.journal:
            self.journal.write(self.receipt, wait=wait)
            self.queued += time.time() - began
            return
        self.bench.ledger.save(self.receipt)
        # After a stall in that write, the attempt may have been taken over. What comes next has an effect.
        if self.bench.worker and not self.receipt.outcome and time.time() - began > _STALL_SECONDS:
            self.bench.ledger.save(self.receipt)

    def _storable(self, facts: list[Fact]) -> list[Fact]:
        """Facts are masked, then cut short: the other way round could leave half a secret."""

        def short(value: Any) -> Any:
            text = as_text(value := self.bench.secrets.mask(value))
            clean = text[:_FACT_CHARS].encode(errors="backslashreplace").decode()
            return value if clean == text else clean + "..." * (len(text) > _FACT_CHARS)

        return [Fact(short(f.where), short(f.expected), short(f.actual)) for f in facts[:_MOST_FACTS]]


def _log_ends(folder: Path, worker: str) -> dict[str, bytes]:
    """Of the action and the last checks."""
    ends = {}
    for path in [*sorted(folder.glob("check-*/std*")), *folder.glob("std*")][-_MOST_LOGS:]:
        with path.open("rb") as file:
            cut = file.seek(max(0, path.stat().st_size - _LOG_BYTES))
            note = f"[the first {cut:,} bytes are only in the home of worker {worker}]\n" * bool(cut)
            ends[str(path.relative_to(folder))] = note.encode() + file.read(_LOG_BYTES)
    return ends
