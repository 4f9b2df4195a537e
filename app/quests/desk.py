"""`next`, `submit` and `status`, for a quest or for any run that has `ask` nodes.

Only a submission goes through the workflow. The rest is read from the ledger, at a cost that does not grow with
the work done.
"""

import asyncio
import json
import os
import shlex
import time
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeVar

from replan.activities.ledger.context import Context
from replan.activities.ledger.items import Item, Items, quest_table
from replan.activities.ledger.store import Ledger
from replan.activities.secrets import Secrets
from replan.client.background import wake
from replan.client.lineage import require_no_successor
from replan.planner import limits
from replan.planner.errors import BadInput, EngineError, RunLost
from replan.planner.evidence import Fact
from replan.planner.plan.expressions import ExpressionError
from replan.planner.plan.values import too_deep
from replan.planner.run.item_states import told_state
from replan.planner.run.messages import Submission, child_id, split_id
from replan.quests.model import Judged, Tally, Turn
from replan.views.model import facts_of

if TYPE_CHECKING:
    from replan.workflows.connection import Connection

T = TypeVar("T")

GROUP = "item"
"""The id of a quest's one node."""
AGENT = "agent"
"""The name of an agent that gives none."""
_VERDICTS: dict[str, Any] = {"PASS": "PASS", "REVIEW": "REVIEW", "TODO": "FAIL", "DONE": "FAIL", "RECOVERING": "FAIL"}
_STOPPED = ("stopping", "aborted")
_AT_WORK = (None, "running")
_KINDS: dict[type, str] = {dict: "an object", list: "a list"}
_WATCH_SECONDS = 0.5
_MOST_WAKES = 5
_SEND_SECONDS = (10, 20, 40, 160)
_WHY_CHARS = 2000


class Desk:
    """It keeps its connection to the engine until it is closed."""

    def __init__(self, ledger: Ledger, id: str) -> None:
        self.ledger, self.run = ledger, ledger.run(id)
        self.items, context = Items(ledger, id), Context.of(self.run)
        self.is_quest = quest_table(context.inputs) is not None
        self._secrets = Secrets(context.secrets, os.environ, self.run.signing_key)
        self._has_secrets = bool(context.secrets)
        self._stack, self._connecting = AsyncExitStack(), asyncio.Lock()
        self._connection: Connection | None = None

    async def close(self) -> None:
        self._connection = None
        await self._stack.aclose()

    def status(self) -> Tally:
        counts = self.items.counts()
        if not any(counts.values()) and b'"ask":' not in self.ledger.get(self.run.id, self.run.plan):
            raise BadInput(f"run {self.run.id} is no quest, and has no `ask` node")
        standing = self.ledger.standing(self.run.id)
        # A run also aborts by itself, when all is settled and some items are DONE.
        cancelled = standing in _STOPPED and bool(counts["TODO"] or counts["REVIEW"] or not counts["DONE"])
        if standing in ("verified", *_STOPPED):
            counts |= {"DONE": counts["DONE"] + counts["RECOVERING"], "RECOVERING": 0}
        return Tally(**counts, remaining=counts["TODO"], cancelled=cancelled)

    def cancellation(self) -> str:
        """That it was cancelled, and what can be done."""
        id, unsettled = self.run.id, [each.node for each in self.items.all() if each.state != "PASS"]
        if not (self.is_quest and unsettled):
            return f"{id} was cancelled"
        fork = shlex.join(["replan", "fork", id, "--from", unsettled[0], "--id", "NEW"])
        return f"{id} was cancelled; its results can be exported, and a person can go on from its passes with: {fork}"

    def _is_finished(self, remaining: int) -> bool:
        """Outside a quest, any node, fallback or bridge that lies ahead may ask."""
        return not remaining and (self.is_quest or self.ledger.standing(self.run.id) in ("verified", *_STOPPED))

    async def next(self, agent: str = AGENT) -> Turn:
        if not agent.strip() or not agent.isprintable() or len(agent) > 200:
            raise BadInput("an agent's name is up to 200 printable characters")
        return await self.until(lambda: self._turn(agent))

    async def until(self, ready: Callable[[], T | None]) -> T:
        """Wait for something that the engine brings about. If it is there already, the engine is not started."""
        if not (found := ready()):
            async with self._engine_kept_up():
                while not (found := ready()):
                    await asyncio.sleep(0.05)
        return found

    def _turn(self, agent: str) -> Turn | None:
        standing = self.ledger.standing(self.run.id)
        if standing in _STOPPED and self.status().cancelled:
            raise BadInput(self.cancellation())
        if item := self.items.lease(agent):
            brief = self._brief(item)
            told = self._secrets.blur({key: brief[key] for key in ("fields", "prompt", "example")})
            return Turn(
                self._name(item), self.items.remaining(), **told, facts=self._told(item.last_facts()), tries=item.tries
            )
        soonest, opening = self.items.outlook()
        if soonest is not None and not opening:
            wait = soonest - time.time()
            return Turn(None, self.items.remaining(), wait=round(wait, 1), waits_for="agents") if wait > 0 else None
        if self._is_finished(remaining := self.status().remaining):
            return Turn(None, 0, finished=True)
        # The items were read between two looks at the run, so that a verdict in between is not taken for a halt.
        halted = standing == self.ledger.standing(self.run.id) == "waiting"
        return Turn(None, remaining, waits_for="person") if halted else None

    async def submit(self, name: str, data: Any = None, *, give_up: str | None = None) -> Judged:
        """Raises BadInput, and changes nothing, if the item takes no submission or the data is malformed."""
        item = await self._open_item(name)
        submission = Submission(item.node, uuid.uuid4().hex)
        if give_up is None:
            submission.data = self._packed(item, data)
        elif not (why := give_up.strip().encode(errors="replace").decode()):
            raise BadInput("say why you give up")
        else:
            submission.give_up = self._secrets.blur(why)[:_WHY_CHARS]
        return await self._judged(item, submission)

    async def correct(self, name: str, data: Any) -> Judged:
        """A person's answer in place of one that is in review. Unless the gate passes it, it is in review in turn."""
        from replan.client.answers import who

        item = await self._open_item(name, "REVIEW")
        packed = self._packed(item, data)
        return await self._judged(item, Submission(item.node, uuid.uuid4().hex, packed, corrector=who()))

    async def _judged(self, item: Item, submission: Submission) -> Judged:
        if not self.is_quest:  # Nothing follows a quest's item.
            require_no_successor(self.ledger, self.run)
        async with self._engine_kept_up():
            try:
                await self._send(submission)
            except (BadInput, RunLost) as refusal:
                # The reply to an earlier sending may have been lost. If not, wait until there is something to tell.
                return await self._verdict(item, submission.id, refusal)
            return await self._verdict(item, submission.id, None)

    async def _send(self, submission: Submission) -> None:
        """To send it twice is harmless. A server that was started again may be at another port."""
        for seconds in _SEND_SECONDS:
            connection = await self._connected()
            with suppress(TimeoutError):
                return await asyncio.wait_for(connection.submit(submission), seconds)
            self._connection = None
        raise EngineError(f"the engine of {self.run.id} does not answer")

    async def _verdict(self, item: Item, id: str, refusal: Exception | None) -> Judged:
        began = time.monotonic()
        while True:
            standing = self.ledger.standing(self.run.id) if refusal or time.monotonic() - began > 0.1 else None
            entries = self.ledger.entries(self.run.id, node=item.node, after=item.seq)
            told = [entry for entry in entries if entry.kind == "item"]
            for entry in (entry for entry in told if entry.data.get("submission") == id):
                state, facts = told_state(entry.data), self._told(facts_of(entry))
                left = self.items.remaining()
                return Judged(_VERDICTS[state], state, entry.data["tries"], facts, left, self._is_finished(left))
            if refusal and told:
                now = told_state(told[-1].data)
                raise BadInput(f"another submission for item {self._name(item)} came first, and it is now {now}")
            if standing in ("stopping", "aborted", "verified"):
                raise BadInput(f"{self.run.id} has ended" if standing == "verified" else self.cancellation())
            if isinstance(refusal, EngineError):
                raise refusal
            await asyncio.sleep(min(0.1, 0.002 + (time.monotonic() - began) / 20))

    async def example(self, name: str) -> Any:
        return self._brief(await self._open_item(name))["example"]

    async def _open_item(self, name: str, state: str = "TODO") -> Item:
        node = child_id(GROUP, int(name)) if self.is_quest and name.isdecimal() and len(name) < 9 else name
        item = self.items.one(node) if node.isprintable() else None
        if item and item.state == "TODO" and item.opened is None:  # The engine has yet to write its brief.
            await self.until(lambda: self._has_opened(node) or self.ledger.standing(self.run.id) not in _AT_WORK)
            item = self.items.one(node)
        if item and item.state != state:
            why = "takes no further submission" if state == "TODO" else "only one in REVIEW can be corrected"
            raise BadInput(f"item {name} is {item.state}, and {why}")
        if self.ledger.standing(self.run.id) in _STOPPED:
            raise BadInput(self.cancellation())
        if item is None or item.opened is None:
            raise BadInput(f"{self.run.id} has no open item '{name}'; `next` gives one")
        return item

    def _has_opened(self, node: str) -> bool:
        return bool((item := self.items.one(node)) and item.opened)

    def _packed(self, item: Item, data: Any) -> str:
        example = self._brief(item)["example"]
        if type(example) in _KINDS and not isinstance(data, type(example)):
            raise BadInput(f"the data must be {_KINDS[type(example)]}, like {json.dumps(example)}")
        if too_deep(data):
            raise BadInput(f"the data is nested more than {limits.NESTING} deep")
        try:
            content = json.dumps(data, ensure_ascii=False, allow_nan=False).encode()
        except (TypeError, ValueError) as error:
            raise BadInput(f"the data is not JSON: {error}") from None
        if self._has_secrets:
            content = json.dumps(self._masked(json.loads(content)), ensure_ascii=False).encode()
        if len(content) > limits.OUTPUT_BYTES:
            raise BadInput(f"a submission is limited to {limits.OUTPUT_BYTES // limits.MB} MB")
        return self.ledger.pack(self.run.id, content)

    def _masked(self, data: Any) -> Any:
        """Only if that can be undone exactly. A marker of the agent's own would come back as the secret."""
        masked = self._secrets.mask(data)
        with suppress(ExpressionError, ValueError):
            if self._secrets.reveal(masked) == data:
                return masked
        raise BadInput("the data holds the marker of a secret, so it cannot be stored as it is")

    def revealed(self, answer: Any) -> Any:
        """A stored answer as it was given."""
        try:
            return self._secrets.reveal(answer)
        except ExpressionError as error:
            raise BadInput(f"{error}; set it, so that the answer can be written as it was given") from None

    def _name(self, item: Item) -> str:
        return str(split_id(item.node)[1]) if self.is_quest else item.node

    def _brief(self, item: Item) -> dict[str, Any]:
        receipt = self.ledger.receipt(self.run.id, item.node, item.opened or 0)
        assert receipt
        return dict(self.ledger.unpack(self.run.id, json.loads(receipt.evidence)["brief"]))

    def _told(self, facts: list[Fact]) -> list[Fact]:
        return [Fact(**self._secrets.blur(vars(fact))) for fact in facts]

    async def _connected(self) -> "Connection":
        from replan.workflows.connection import connect

        async with self._connecting:
            self._connection = self._connection or await self._stack.enter_async_context(connect(self.ledger, self.run))
        return self._connection

    @asynccontextmanager
    async def _engine_kept_up(self) -> AsyncIterator[None]:
        """Start the engine, and start it again if it dies, for as long as the block waits on it."""

        async def keep_up(wakes: int) -> None:
            while wakes <= _MOST_WAKES:
                await asyncio.sleep(_WATCH_SECONDS)
                wakes += await wake(self.ledger, self.run)
            raise EngineError(f"the engine of {self.run.id} keeps stopping; `replan resume {self.run.id}` shows why")

        wakes = await wake(self.ledger, self.run)
        try:
            async with asyncio.TaskGroup() as group:
                keeper = group.create_task(keep_up(wakes))
                yield
                keeper.cancel()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
