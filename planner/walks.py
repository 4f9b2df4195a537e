"""Walking a graph that is given by each node's neighbours."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator


def breadth_first(starts: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> Iterator[str]:
    """All else that can be reached, nearest first. It costs only as much as is taken of it."""
    queue = deque(starts)
    seen = set(queue)
    while queue:
        for other in neighbours(queue.popleft()):
            if other not in seen:
                seen.add(other)
                queue.append(other)
                yield other
