"""Which worker carries out an attempt, when there are several. A lane may land on any of them, and more than once.

    the attempt                                      goes to
    has an owner that is alive                       that owner
    has files in a home: a command's, a sandbox's    a worker of that home, for as long as a lease there holds
    otherwise                                        any worker that serves its queue and has what the run needs
    has nowhere to go                                a person

A worker claims the receipt before it does anything. Each later owner raises the epoch, which fences the one before.
"""

import random
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache

from pydantic import TypeAdapter

from replan.activities.attempts.bench import Bench
from replan.activities.attempts.record import EVIDENCE, Record
from replan.activities.attempts.scope import Scope
from replan.activities.ledger.roster import BEAT_SECONDS, Member, Roster, has_died_here, home_of
from replan.activities.ledger.store import Receipt
from replan.planner.evidence import Fact
from replan.planner.run.messages import Attempt, Draw, Lane, Outcome, Result, Sample, TakeBack

_SECOND_LOOK_SECONDS = 2.5 * BEAT_SECONDS
"""When the database comes back, every lease has ended. Those who are alive renew theirs within this time."""
_WAIT_SECONDS = 1.0
_SLOT_SECONDS = 2.0


@dataclass(eq=False)
class Elsewhere(Exception):
    """The lane is to be sent on: to this worker, or else to its queue."""

    worker: str | None = None
    declined: str | None = None
    """Why it is not to come here again."""


@dataclass(frozen=True)
class Place:
    """What the process that a lane has landed on can offer."""

    member: Callable[[], Member | None] = lambda: None
    """As it stands. None for a command that drives its own run."""
    slots: threading.Semaphore | None = None
    lack: Callable[[Attempt], str | None] = lambda _: None
    fault: str | None = None
    """The error that this lane keeps raising here."""


@dataclass(frozen=True)
class _Loss:
    """Why no worker will carry an attempt out. With no facts, it is simply no longer wanted."""

    facts: list[Fact]
    of_files: bool = False


class Placement:
    """One landing of a lane. `queue` is None for the run's own command, and `declined` says who would not, and why."""

    def __init__(self, bench: Bench, place: Place, lane: Lane, queue: str | None, declined: Mapping[str, str]) -> None:
        self._bench, self._place, self._lane, self._queue, self._declined = bench, place, lane, queue, declined
        self._ledger, self._home, self._me = bench.ledger, bench.ledger.home, bench.worker
        self._roster = Roster(bench.ledger, bench.context.pool)

    @contextmanager
    def gate(self, attempt: Attempt) -> Iterator[Outcome | None]:
        """Raises Elsewhere unless the attempt is now this worker's, or is settled."""
        with ExitStack() as slot:
            yield self._admit(attempt, slot)

    def _admit(self, attempt: Attempt, slot: ExitStack) -> Outcome | None:
        looked_twice = False
        while not ((receipt := self._receipt(attempt.node, attempt.number)) and receipt.outcome):
            loss = self._decide(attempt, receipt)
            rival = receipt.owner if receipt and receipt.owner != self._me else None
            if not looked_twice and ((loss and loss.facts) or (rival and not has_died_here(self._home, rival))):
                time.sleep(_SECOND_LOOK_SECONDS)
                looked_twice = True
                continue
            if not loss:
                self._take_slot(slot, must=receipt is None)
            if claimed := self._claim(attempt, receipt):
                loss = loss or _half_committed(attempt, claimed)
                return self._give_up(attempt, claimed, loss) if loss else None
            slot.close()
        return None

    def _receipt(self, node: str, number: int) -> Receipt | None:
        return self._ledger.receipt(self._bench.run, node, number)

    def _decide(self, attempt: Attempt, receipt: Receipt | None) -> _Loss | None:
        """None if it is to be carried out here."""
        members, me = cache(self._roster.members), self._place.member()
        mine = receipt is not None and receipt.owner == self._me
        if receipt and not mine and receipt.owner not in self._declined:  # noqa: SIM102
            if any(each.id == receipt.owner and each.state != "gone" for each in members()):
                raise Elsewhere(receipt.owner)
        ending = self._lane.stop or self._lane.dismissed or self._bench.control.cancelled
        if ending and not _has_begun(receipt):
            return _Loss([])
        any_queue = ending or isinstance(attempt.errand, TakeBack)
        serves = any_queue or (self._queue in me.queues if me else self._queue is None)
        lack = None if ending or not serves else self._place.fault or self._place.lack(attempt)
        able = serves and not lack and (mine or not me or me.state == "serving")
        needed = self._has_layer(attempt)
        wanted = needed or (receipt.starter if receipt and _has_begun(receipt) and not attempt.errand else None)
        if able and (not wanted or home_of(wanted) == self._home.id or (mine and not needed)):
            return None

        # An owner that sends its attempt on must say so, or the next worker would send it back.
        why = lack or ("cannot go on with it" if mine else None)
        declined = f"worker {me.name} {why}" if me and why else None
        out = {*self._declined, *([self._me] if declined else [])}
        others = [each for each in members() if each.id not in out and (any_queue or self._queue in each.queues)]
        if wanted:
            self._send_on([each for each in others if home_of(each.id) == home_of(wanted)], declined, by_name=True)
            if needed or ending:
                return _Loss(
                    [Fact(attempt.node, f"a worker in the home of {wanted}, which has its files", "none")], True
                )
            if able:
                return None
        self._send_on(others, declined, by_name=bool(out))
        reasons = [*self._declined.values(), *([declined] if declined else [])] or ["no worker serves it"]
        return _Loss([Fact(f"queue {self._queue}", "a worker that can take this node", each) for each in reasons])

    def _has_layer(self, attempt: Attempt) -> str | None:
        """The worker whose home holds the sandbox that this attempt judges again, or takes back."""
        errand, guard, layers = attempt.errand, attempt.guard, []
        if isinstance(errand, TakeBack):
            layers = errand.commits
        elif guard and guard.action and attempt.step == "recheck":
            layers = [(attempt.node, guard.layer)]
        return next((receipt.starter for layer in layers if (receipt := self._receipt(*layer))), None)

    def _send_on(self, members: list[Member], declined: str | None, *, by_name: bool) -> None:
        """Returns only if there is none of them."""
        if serving := [each.id for each in members if each.state == "serving" and each.id != self._me]:
            raise Elsewhere(random.choice(serving) if by_name else None, declined)
        if members:  # One may be started again before its lease ends.
            time.sleep(_WAIT_SECONDS)
            raise Elsewhere(None, declined)

    def _take_slot(self, held: ExitStack, *, must: bool) -> None:
        """An attempt that is under way already goes on without one."""
        if slots := self._place.slots:
            if slots.acquire(timeout=_SLOT_SECONDS if must else 0):
                held.callback(slots.release)
            elif must:
                raise Elsewhere

    def _claim(self, attempt: Attempt, found: Receipt | None) -> Receipt | None:
        """None if another worker was quicker, or the owner has written meanwhile."""
        me = self._me
        if not found:
            receipt = Receipt(self._bench.run, attempt.node, attempt.number, "claimed", owner=me, starter=me)
            return receipt if self._ledger.claim(receipt) else None
        if found.owner == me:
            return found
        harmless = attempt.errand or not _has_begun(found) or has_died_here(self._home, found.starter or "")
        receipt = replace(found, owner=me, epoch=found.epoch + 1, starter=me if harmless else found.starter)
        return receipt if self._ledger.take_over(found, receipt) else None

    def _give_up(self, attempt: Attempt, receipt: Receipt, loss: _Loss) -> Outcome:
        """Finish the receipt, so that no copy of the lane can start the attempt afterwards."""
        stage, guard, sample = receipt.stage, attempt.guard, None
        record = Record(Scope(self._bench, attempt), receipt, lambda _: None)
        if stage == "claimed" and attempt.step in ("recheck", "undo") and (earlier := record.earlier()):
            receipt.output, receipt.evidence = earlier.output, earlier.evidence  # The last receipt speaks for the node.
        record.scope.evidence = EVIDENCE.validate_json(receipt.evidence)
        result: Result
        if not loss.facts:
            result = "cancelled"
        elif attempt.errand:
            result = "failed"
            if isinstance(attempt.errand, Draw):  # Its receipt says what a call that was cut short had reserved.
                sample = TypeAdapter(Sample).validate_json(receipt.output or "{}")
                sample.stop, sample.flaw = "outage", "; ".join(str(fact.actual) for fact in loss.facts)
                receipt.output = None
        elif stage == "started" or (stage == "acted" and guard):
            result = "in_doubt"
        elif loss.of_files and guard:  # Its changes never left the sandbox.
            result = "in_doubt" if guard.settings.network else "died"
        else:
            result = "unknown"
        return record.finish(result, loss.facts, sample=sample)


def _has_begun(receipt: Receipt | None) -> bool:
    return receipt is not None and receipt.stage != "claimed"


def _half_committed(attempt: Attempt, receipt: Receipt) -> _Loss | None:
    if attempt.guard and receipt.stage == "acted" and receipt.starter != receipt.owner:
        why = f"worker {receipt.starter} fell silent, and may have begun to bring them into the workspace"
        return _Loss([Fact(attempt.node, "its sandbox's changes", why)])
    return None
