"""The receipts of a run whose only writer is this process, at as few commits as their order allows.

Threads that write at once share a commit, and a receipt on which nothing waits yet goes with the next one.
A lane that holds several slots opens that many attempts with one commit, as that many threads would.
"""

import threading
import time
from collections.abc import Iterable

from replan.activities.ledger.store import Ledger, Receipt
from replan.planner.run.messages import Source


class Journal:
    def __init__(self, ledger: Ledger, run: str) -> None:
        self._ledger, self._run = ledger, run
        self._highest = ledger.highest_numbers(run)
        """The newest attempt of each node that may have a receipt."""
        self._unwritten: dict[Source, Receipt] = {}
        self._opened: set[Source] = set()
        """Their receipts say that they have started, and this process knows that they have not."""
        self._writing, self._noting = threading.Lock(), threading.Lock()

    def read(self, node: str, number: int) -> Receipt | None:
        if number > self._highest.get(node, 0) or (node, number) in self._opened:
            return None
        with self._writing:
            self._commit()
            return None if (node, number) in self._opened else self._ledger.receipt(self._run, node, number)

    def write(self, receipt: Receipt, *, wait: bool = True) -> None:
        """Without `wait`, it is on disk only once a later `write` or `flush` has returned."""
        key = receipt.node, receipt.number
        with self._noting:
            if receipt.stage != "started" or key not in self._opened:
                self._note(key, receipt)
            self._opened.discard(key)
        try:
            if wait and key in self._unwritten:
                with self._writing:
                    if key in self._unwritten:
                        self._commit()
        except BaseException:
            self._unwritten.pop(key, None)  # Its attempt does not go ahead, so no other thread may say that it did.
            raise

    def open(self, keys: Iterable[Source]) -> None:
        """Let these attempts start with the next commit, unless they have receipts. `withdraw` those that do not."""
        now = time.time()
        with self._noting:
            for key in keys:
                if key[1] > self._highest.get(key[0], 0):
                    self._note(key, Receipt(self._run, *key, "started", now))
                    self._opened.add(key)

    def withdraw(self, keys: Iterable[Source]) -> None:
        """Take back the receipts of those that were opened and have not started."""
        if self._opened:
            with self._writing:
                with self._noting:
                    idle = self._opened.intersection(keys)
                    for key in idle:
                        self._unwritten.pop(key, None)
                    self._opened -= idle
                self._ledger.remove_receipts(self._run, idle)

    @property
    def is_behind(self) -> bool:
        return bool(self._unwritten or self._opened)

    def flush(self) -> None:
        if self._unwritten:
            with self._writing:
                self._commit()

    def _note(self, key: Source, receipt: Receipt) -> None:
        self._highest[receipt.node] = max(receipt.number, self._highest.get(receipt.node, 0))
        self._unwritten[key] = receipt

    def _commit(self) -> None:
        batch = dict(self._unwritten)
        self._ledger.save_all(list(batch.values()))
        with self._noting:
            for key, receipt in batch.items():
                if self._unwritten.get(key) is receipt:
                    del self._unwritten[key]
