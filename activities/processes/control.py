"""How a worker tells the threads that carry out attempts to give up."""

import threading
import time
from contextvars import ContextVar

POLL_SECONDS = 0.05


class Cancelled(BaseException):
    """The run was aborted, or the attempt dismissed: end what is running."""


class Detached(BaseException):
    """This worker is leaving: let commands run on, and write nothing. The next worker picks them up."""


class Fenced(Detached):
    """Another worker has taken this attempt over: write nothing, commit nothing and report nothing."""


attending: ContextVar[tuple[str, int] | None] = ContextVar("attending", default=None)
"""The node and number of the attempt that this thread works for."""


class Control:
    def __init__(self) -> None:
        self._aborted = False
        self._dismissed: set[tuple[str, int] | None] = set()
        self._leave_by: float | None = None
        self._changed = threading.Event()

    @property
    def leaving(self) -> bool:
        return self._leave_by is not None

    @property
    def cancelled(self) -> bool:
        return self._aborted or attending.get() in self._dismissed

    def cancel(self) -> None:
        self._aborted = True
        self._changed.set()

    def dismiss(self, node: str, number: int) -> None:
        """Cancel one attempt, whether or not it has started."""
        self._dismissed.add((node, number))

    def resume(self) -> None:
        """Everything has stopped, and what comes now reverses some of it."""
        self._aborted = False
        if not self.leaving:
            self._changed.clear()

    def leave(self, grace: float) -> None:
        self._leave_by = time.monotonic() + grace
        self._changed.set()

    def check(self, *, would_be_lost: bool = False) -> None:
        """Raise if it is time to give up. Work that would be lost with this worker gets the grace period."""
        if self.cancelled:
            raise Cancelled
        if self._leave_by is not None and not (would_be_lost and time.monotonic() < self._leave_by):
            raise Detached

    def sleep(self, seconds: float) -> None:
        ends = time.monotonic() + seconds
        self.check()
        while (left := ends - time.monotonic()) > 0:
            self._changed.wait(min(left, POLL_SECONDS))
            self.check()
