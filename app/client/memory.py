"""Keeping Python's garbage collector from a run's way. A large run holds millions of objects, and makes few cycles."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

THRESHOLDS = (50_000, 20, 100)
_turn, _before = threading.Lock(), list[tuple[int, int, int]]()


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """The program's own thresholds come back when its last run is over."""
    with _turn:
        _before.append(_before[0] if _before else gc.get_threshold())
        if 0 < _before[0][0] < THRESHOLDS[0]:
            gc.set_threshold(*THRESHOLDS)
    try:
        yield
    finally:
        with _turn:
            own = _before.pop()
            if not _before:
                gc.set_threshold(*own)
