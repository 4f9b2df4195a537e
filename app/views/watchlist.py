"""The runs that a server's clients are looking at. Each is read once, and then only catches up."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from replan.activities.ledger.store import Ledger
from replan.views.watched import WatchedRun

IDLE_SECONDS = 120.0
"""A run that nobody has asked about for this long leaves memory."""
_MOST_OPEN = 32
"""More than a page of the inbox can name, so that polling it reads nothing twice."""


class Watchlist:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._turn = threading.Lock()
        self._views: dict[str, tuple[WatchedRun, float]] = {}
        """By key, since an id may be used again. Each has the time of its last use, and the latest comes last."""
        self._sweeper: threading.Timer | None = None

    @contextmanager
    def open(self, id: str) -> Iterator[WatchedRun]:
        """The run as it stands. No other request moves it meanwhile."""
        with self._turn:
            run = self.ledger.run(id)
            if kept := self._views.pop(run.key, None):
                (view := kept[0]).catch_up()
            else:
                (view := WatchedRun(self.ledger, run)).full(outputs=False)  # That leaves a snapshot for the next.
            self._views[run.key] = view, time.monotonic()
            if len(self._views) > _MOST_OPEN:
                del self._views[next(iter(self._views))]
            self._sweep_later()
            yield view

    def _sweep_later(self) -> None:
        if self._views and not self._sweeper:
            self._sweeper = threading.Timer(IDLE_SECONDS / 4, self._sweep)
            self._sweeper.daemon = True
            self._sweeper.start()

    def _sweep(self) -> None:
        with self._turn:
            self._views = {key: it for key, it in self._views.items() if time.monotonic() - it[1] < IDLE_SECONDS}
            self._sweeper = None
            self._sweep_later()
