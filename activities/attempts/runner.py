"""Running lanes. An attempt belongs to the worker's process, and a lane only watches it.

So a lane may be sent twice, time out, or be left behind by continue-as-new, and the attempt runs on
undisturbed. The next lane that names it waits for the same attempt, then reads its receipt.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from itertools import zip_longest

from replan.activities.attempts.attempt import carry_out
from replan.activities.attempts.bench import Bench
from replan.activities.attempts.record import OUTCOME
from replan.activities.processes.control import Detached, attending
from replan.activities.processes.keeper import GRACE_SECONDS
from replan.planner.engine.lanes import LANE_SECONDS, SLOW_SECONDS, TRIP_SECONDS
from replan.planner.run.messages import REQUIRES, Attempt, Lane, Outcome, Report, Source

_STOP_SECONDS = 2 * GRACE_SECONDS + 1
"""How long an aborted run waits for an attempt that cannot be killed, such as a function in a thread."""
_ARRIVAL_SECONDS = 0.2
"""How much later than a lane another may arrive that was sent with it."""
_UNGATED = nullcontext(None)

Gate = Callable[[Attempt], AbstractContextManager[Outcome | None]]
"""Entered for each attempt. It lets the attempt go ahead, gives the outcome in its place, or raises."""


@dataclass(eq=False)
class _Progress:
    """How far a lane's thread has come."""

    lane: Lane
    gate: Gate | None
    outcomes: list[Outcome] = field(default_factory=list)
    since: float | None = None
    """When it took up the attempt that it is on. None between attempts."""
    began: float | None = None
    closed: bool = False
    """It takes up no further attempt."""
    abandoned: bool = False
    """Nobody is waiting for it."""
    error: BaseException | None = None


class Runner:
    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self._turn = threading.Condition()
        self._lanes: set[_Progress] = set()
        self._cleaning = False
        self._recorded = 0
        self._awaited: dict[Source, threading.Event] = {}
        self._under_way: dict[tuple[str, int], Attempt] = {}

    async def run(self, lane: Lane, gate: Gate | None = None) -> Report:
        """A lane has a `gate` if other workers could have it too."""
        if lane.cleanup:
            self._cleaning = True
            self.bench.control.resume()
        elif self._cleaning:
            return Report(lane.id, [])  # A copy of a lane that has already come back.
        elif lane.stop:
            self.bench.control.cancel()
        if lane.dismissed:
            self.bench.control.dismiss(lane.attempts[0].node, lane.attempts[0].number)
        progress, finished, loop = _Progress(lane, gate), asyncio.Event(), asyncio.get_running_loop()

        def work() -> None:
            self._work(progress)
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(finished.set)

        with self._turn:
            if lane.attempts[0].node == REQUIRES:
                for other in self._lanes:  # Nothing new starts while `requires` is in question.
                    other.closed = True
            self._lanes.add(progress)
        threading.Thread(target=work, name=f"replan lane {lane.id}", daemon=True).start()
        started = time.monotonic()
        try:
            while not finished.is_set() and not self._has_news(progress, time.monotonic() - started):
                with suppress(TimeoutError):
                    async with asyncio.timeout(_patience(lane) / 2 if _may_have_news(lane) else 0.5):
                        await finished.wait()
        finally:
            with self._turn:
                progress.closed = progress.abandoned = True
                running = progress.since is not None and not lane.stop
                report = Report(lane.id, list(progress.outcomes), running, progress.began if running else None)
        if progress.error:
            raise progress.error
        if (journal := self.bench.journal) and journal.is_behind and not finished.is_set():
            await asyncio.to_thread(self._settle, lane)
        return report

    def _has_news(self, progress: _Progress, seconds: float) -> bool:
        """Whether to report now, while an attempt is still under way."""
        lane, since = progress.lane, progress.since
        if self.bench.control.cancelled:
            return lane.stop and seconds > _STOP_SECONDS
        progress.closed |= seconds > LANE_SECONDS and not lane.patient
        if since is None or time.monotonic() - since <= _patience(lane):
            return False
        holds_others_up = len(lane.attempts) > 1 and not lane.patient
        return holds_others_up or bool(progress.outcomes) or (bool(progress.began) and not _is_shown(lane))

    def _work(self, progress: _Progress) -> None:
        try:
            if (recorded := progress.lane.recorded) > self._recorded or progress.gate:
                self.bench.ledger.require(self.bench.run, recorded)
                self._recorded = recorded
            try:
                if all(self._is_verified(need, progress) for need in progress.lane.after):
                    self._go_through(progress)
            finally:
                self._settle(progress.lane)
        except Detached:
            progress.error = None if progress.outcomes and progress.since is None else WorkerLeft()
        except BaseException as error:
            progress.error = error if isinstance(error, Exception) else RuntimeError(repr(error))
        finally:
            with self._turn:
                self._lanes.discard(progress)
                for each in progress.lane.attempts if self._awaited else ():
                    self._wake((each.node, each.number))
                self._turn.notify_all()

    def _wake(self, key: Source) -> None:
        if ended := self._awaited.pop(key, None):
            ended.set()

    def _is_verified(self, need: Source, progress: _Progress) -> bool:
        """Wait for the verdict on an attempt, for as long as some lane has it."""
        bench, arrived_by = self.bench, time.monotonic() + _ARRIVAL_SECONDS
        assert bench.journal
        while True:
            with self._turn:
                ended = self._awaited.setdefault(need, threading.Event())
                is_out = any((a.node, a.number) == need for each in self._lanes for a in each.lane.attempts)
            if (receipt := bench.journal.read(*need)) and receipt.outcome:
                return OUTCOME.validate_json(receipt.outcome).result == "verified" and not self._cleaning
            if not is_out and time.monotonic() > arrived_by:
                return False
            while not ended.wait(_ARRIVAL_SECONDS):
                if bench.control.leaving:
                    raise Detached
                if not is_out or progress.abandoned:
                    break
            if progress.abandoned or (bench.control.cancelled and not is_out):
                return False

    def _go_through(self, progress: _Progress) -> None:
        def on_begin(at: float) -> None:
            progress.began = at

        gate, attempts, slots = progress.gate, progress.lane.attempts, progress.lane.slots
        journal = None if gate else self.bench.journal
        for index, (attempt, then) in enumerate(zip_longest(attempts, attempts[1:])):
            key = attempt.node, attempt.number
            with self._turn:
                if self.bench.control.leaving:
                    raise Detached
                if progress.closed and progress.outcomes:
                    return
                progress.since, progress.began = time.monotonic(), None
                while key in self._under_way:  # Another copy of the lane is on it.
                    if progress.abandoned:
                        raise Detached
                    self._turn.wait(1)
                self._under_way[key] = attempt
                if journal and slots > 1 and index % slots == 0 and not (progress.closed or progress.lane.stop):
                    journal.open((each.node, each.number) for each in attempts[index : index + slots])
            attending.set(key)
            try:
                with gate(attempt) if gate else _UNGATED as settled:
                    outcome = settled or carry_out(self.bench, attempt, on_begin, journal, then)
                with self._turn:
                    progress.since = None
                    progress.outcomes += [outcome] if outcome else []
            finally:
                with self._turn:
                    del self._under_way[key]
                    self._wake(key)
                    self._turn.notify_all()
            if not outcome or outcome.result not in ("verified", "opened"):
                return

    def _settle(self, lane: Lane) -> None:
        """No outcome is reported before its receipt is on disk, and no attempt is left open that has not started."""
        if journal := self.bench.journal:
            journal.withdraw((each.node, each.number) for each in lane.attempts)
            journal.flush()

    def under_way(self) -> list[Attempt]:
        with self._turn:
            return list(self._under_way.values())

    def wait_until_idle(self, patience: float | None) -> bool:
        with self._turn:
            return self._turn.wait_for(lambda: not self._lanes, patience)


class WorkerLeft(Exception):
    """The lane was cut short because its worker is leaving or was fenced. Temporal sends it again."""


def _patience(lane: Lane) -> float:
    return TRIP_SECONDS if lane.hopeful else SLOW_SECONDS


def _may_have_news(lane: Lane) -> bool:
    return len(lane.attempts) > 1 or not _is_shown(lane)


def _is_shown(lane: Lane) -> bool:
    """Whether the run shows its first attempt as under way without being told."""
    return lane.attempts[0].begun or (bool(lane.after) and not lane.attempts[0].spec.pre)
