"""One sample from a proposer: within what may be spent, through a bounded number of outages, paid for once."""

import json
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter
from pydantic_core import to_json

from replan.activities.attempts.bench import PROPOSER_OBJECT, Bench
from replan.activities.attempts.record import Record
from replan.activities.processes.control import Cancelled
from replan.activities.proposers.base import Outage, Proposer, Request, Usage
from replan.activities.proposers.glimpse import glimpse
from replan.activities.sandbox.files import real
from replan.activities.selection.briefing import Brief
from replan.activities.selection.requests import texts_for
from replan.activities.selection.sealing import sealed_paths
from replan.planner.evidence import Fact
from replan.planner.plan.expressions import as_text
from replan.planner.plan.values import too_deep
from replan.planner.run.messages import Draw, Need, Outcome, Sample

if TYPE_CHECKING:
    from replan.activities.proposers.model import ModelProposer

OUTAGE_PAUSES = (1.0, 2.0, 4.0)
_LONGEST_PAUSE = 30.0
_LEAST_REPLY_TOKENS = 32
_REPLY_TOKENS = {"repair": 1024, "bridge": 1024, "plan": 2048, "generate": 1024, "judge": 256}
_HOSTED_REPLY_TOKENS = 8192
"""A hosted model may think before it answers, and that counts."""
_THINKING_TOKENS = {"minimal": 1024, "low": 2048, "medium": 10_000, True: 10_000, "high": 16_384}
_SHOWN_CHARS = 300


class Drawing:
    def __init__(self, draw: Draw, record: Record) -> None:
        self._draw, self._record, self._bench = draw, record, record.bench
        self._settings = draw.voice or self._bench.context.proposer or {}
        self._model: ModelProposer | None = None
        self._proposer = self._choose(self._bench, record.scope.folder)
        self._brief = Brief.load(self._bench, draw.node, draw.opened) if draw.opened else None
        # A call that a crash cut short was paid for too. Its receipt says what it had reserved.
        owed = record.receipt.output if record.resumed else None
        self._sample = TypeAdapter(Sample).validate_json(owed) if owed else Sample()

    def _choose(self, bench: Bench, folder: Path) -> Proposer | None:
        settings = self._settings
        if "model" in settings:
            from replan.activities.proposers.model import ModelProposer

            self._model = ModelProposer(settings["model"], settings.get("base_url"), bench.control)
            return self._model
        if "command" in settings:
            from replan.activities.proposers.command import CommandProposer

            cwd = Path(settings.get("cwd", bench.workspace))
            return CommandProposer(settings["command"], bench.commands, cwd, bench.environment, lambda _: folder)
        from replan.activities.proposers.object import ObjectProposer

        own = bench.functions.get(PROPOSER_OBJECT)
        return None if own is None else ObjectProposer(own, bench.control)

    def go(self) -> Outcome:
        bench, sample = self._bench, self._sample
        request = bench.secrets.blur(self._draw.request | self._seen())
        self._record.begin()
        try:
            self._ask(request)
        except Cancelled:
            sample.flaw = "cancelled"
        reply = sample.reply
        sample.reply, sample.flaw = bench.secrets.mask([reply, sample.flaw])
        voice = self._settings.get("model") or self._settings.get("command")
        self._record.keep({"request": request, "reply": sample.reply, "proposer": voice})
        is_candidate = request["kind"] == "generate" and reply is not None and reply.get("give_up") is None
        return self._record.finish("verified", self._examine(reply or {}) if is_candidate else [], sample=sample)

    def _seen(self) -> Request:
        """What the worker adds to the request."""
        bench, attempt = self._bench, self._record.scope.attempt
        if self._brief:
            return {"tools": []} | texts_for(bench, self._draw, attempt.spec, self._brief)
        tools = bench.tools.list()
        self._sample.tools = {tool.name: tool.effect for tool in tools}
        hidden = [real(bench.ledger.home.path), *sealed_paths(bench, attempt.sealing)]
        return {
            "tools": [{"name": t.name, "description": t.description, "parameters": t.input_schema} for t in tools],
            "workspace": glimpse(bench.workspace, json.dumps(self._draw.request.get("node", "")), hidden),
        }

    def _examine(self, reply: dict[str, Any]) -> list[Fact]:
        """The workflow is told what a candidate is like. Its text stays in the receipt."""
        from replan.activities.selection.structure import examine, files_of
        from replan.activities.selection.vetting import acting_as
        from replan.planner.search.sameness import identity

        sample, owner = self._sample, self._record.scope
        assert self._brief and sample.reply is not None
        with acting_as(owner, replace(owner.attempt, node=self._draw.node)) as scope:
            facts = examine(scope, self._brief, reply)
        sample.key = "" if facts else identity(files_of(reply), reply.get("output"))
        brief = {key: list(it) if key == "files" and isinstance(it, dict) else it for key, it in sample.reply.items()}
        sample.reply = {
            key: it if len(as_text(it)) <= _SHOWN_CHARS else f"{as_text(it)[:_SHOWN_CHARS]}..."
            for key, it in brief.items()
            if key in ("files", "output")
        }
        return facts

    def _ask(self, request: Request) -> None:
        sample, ends = self._sample, time.monotonic() + self._draw.patience
        if self._proposer is None:
            sample.flaw, sample.stop = "the run has no --model or --proposer", "outage"
            return
        for pause in (*OUTAGE_PAUSES, None):
            if (max_tokens := self._affordable(request)) is None:
                return
            reserved = self._reserve(request)
            request["max_tokens"] = max_tokens
            try:
                timeout = min(self._draw.seconds, ends - time.monotonic())
                reply = self._proposer.draw(request, max_tokens=max_tokens, timeout=max(0.1, timeout))
            except Outage as outage:
                self._pay(outage.usage, reserved)
                sample.flaw, wait = str(outage), min(_LONGEST_PAUSE, max(outage.retry_after or 0, pause or 0))
                if pause is None or outage.permanent or time.monotonic() + wait > ends:
                    sample.stop = "outage"
                    return
                self._bench.control.sleep(wait)
            else:
                self._pay(reply.usage, reserved)
                sample.reply, sample.flaw = reply.value, reply.flaw
                foreseen = reserved.input_tokens + min(max_tokens, reply.usage.output_tokens) if self._model else 0
                unforeseen = reply.usage.input_tokens + reply.usage.output_tokens - foreseen
                sample.need = (sample.need or Need()) | Need(unforeseen, 0.0, unforeseen)
                if too_deep(reply.value):
                    sample.reply, sample.flaw = None, "the reply is nested too deeply"
                return

    def _whole_reply(self, request: Request) -> int:
        """The tokens that a reply may take, ceilings aside."""
        how = self._record.scope.attempt.spec.generate if request["kind"] == "generate" else None
        if how and how.reply_tokens:
            return how.reply_tokens
        hosted = self._model and not self._settings.get("base_url")
        tokens = _HOSTED_REPLY_TOKENS if hosted else _REPLY_TOKENS[request["kind"]]
        if how and self._brief:  # A file is written whole.
            tokens += sum(len(text) for name, text in self._brief.context.items() if name in self._brief.writes) // 2
        return tokens

    def _thinking(self, request: Request) -> int:
        """A provider refuses a limit that leaves no room for the reasoning that is asked for."""
        return _THINKING_TOKENS.get(request.get("settings", {}).get("thinking") or "", 0)

    def _affordable(self, request: Request) -> int | None:
        """The longest reply that the ceilings allow, or None, with the reason noted, if they allow none."""
        sample, draw, model = self._sample, self._draw, self._model
        tokens, whole = draw.tokens - sample.tokens, self._whole_reply(request) + self._thinking(request)
        least = _LEAST_REPLY_TOKENS + self._thinking(request)
        if not model:  # Nothing can cut a program short, so it is asked only if its dearest reply would fit.
            most, sample.stop = tokens, "tokens" if tokens < max(1, draw.unforeseen) else None
            sample.need = Need(sample.tokens + draw.unforeseen) if sample.stop else None
        else:
            asked = model.estimate_tokens(request) + draw.unforeseen
            sample.need = Need(sample.tokens + asked + whole, sample.usd + (model.price(asked, whole) or 0))
            most = min(whole, tokens - asked)
            sample.stop = "tokens" if most < (whole if "tokens" in draw.shared else least) else None
            while draw.usd is not None and not sample.stop and (model.price(asked, most) or 0) > draw.usd - sample.usd:
                most //= 2
                sample.stop = "usd" if most < least or "usd" in draw.shared else None
        sample.flaw = f"budget.{sample.stop} allows no further sample" if sample.stop else None
        return None if sample.stop else most

    def _reserve(self, request: Request) -> Usage:
        """Count the request as spent, on disk, before it is sent."""
        asked = self._model.estimate_tokens(request) if self._model else 0
        reserved = Usage(asked, 0, self._model.price(asked, 0) if self._model else None)
        self._pay(reserved, Usage())
        self._record.receipt.output = to_json(Sample(tokens=self._sample.tokens, usd=self._sample.usd)).decode()
        self._record.save()
        return reserved

    def _pay(self, usage: Usage, reserved: Usage) -> None:
        self._sample.tokens += usage.input_tokens + usage.output_tokens - reserved.input_tokens
        self._sample.usd += (usage.usd or 0) - (reserved.usd or 0)
