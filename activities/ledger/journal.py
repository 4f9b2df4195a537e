"""The receipts of a run whose only writer is this process, at as few commits as their order allows.

Threads that write at once share a commit, and a receipt on which nothing waits yet goes with the next one.
"""

import threading

from replan.activities.ledger.store import Ledger, Receipt


class Journal:
    def __init__(self, ledger: Ledger, run: str) -> None:
        self._ledger, self._run = ledger, run
        self._highest: dict[str, int] | None = None
        """The newest attempt of each node that may have a receipt."""
        self._unwritten: dict[tuple[str, int], Receipt] = {}
        self._writing, self._noting = threading.Lock(), threading.Lock()

    def read(self, node: str, number: int) -> Receipt | None:
        if self._highest is None:
            with self._writing:
                if self._highest is None:
                    self._highest = self._ledger.highest_numbers(self._run)
        if number > self._highest.get(node, 0):
            return None
        self.flush()
        return self._ledger.receipt(self._run, node, number)

    def write(self, receipt: Receipt, *, wait: bool = True) -> None:
        """Without `wait`, it is on disk only once a later `write` or `flush` has returned."""
        key = receipt.node, receipt.number
        assert self._highest is not None
        with self._noting:  # Errands share a name, so two threads may note a number for it at once.
            self._highest[receipt.node] = max(receipt.number, self._highest.get(receipt.node, 0))
        self._unwritten[key] = receipt
        try:
            if wait:
                self._commit(key)
        except BaseException:
            self._unwritten.pop(key, None)  # Its attempt does not go ahead, so no other thread may say that it did.
            raise

    @property
    def is_behind(self) -> bool:
        return bool(self._unwritten)

    def flush(self) -> None:
        if self._unwritten:
            self._commit(None)

    def _commit(self, key: tuple[str, int] | None) -> None:
        with self._writing:
            if key is None or key in self._unwritten:
                batch = dict(self._unwritten)
                self._ledger.save_all(list(batch.values()))
                for each in batch:
                    self._unwritten.pop(each, None)
