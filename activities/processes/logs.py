"""Streaming what a process prints to disk, with secrets masked on the way."""

import os
import re
import select
import time
from collections.abc import Iterable, Mapping
from typing import BinaryIO


class Log:
    """One stream's file, which is created at the first byte."""

    def __init__(self, path: str, markers: Mapping[str, str]) -> None:
        self.size = 0
        self._path = path
        self._file: BinaryIO | None = None
        self._markers = {os.fsencode(text): marker.encode() for text, marker in markers.items()}
        self._kept = b""
        if markers:
            self._secret = re.compile(b"|".join(map(re.escape, sorted(self._markers, key=len, reverse=True))))

    def write(self, chunk: bytes) -> None:
        if self._markers:
            chunk = self._kept + chunk
            cut = self._start_of_partial_secret(chunk)
            for found in self._secret.finditer(chunk):
                cut = found.end() if found.start() < cut < found.end() else cut
            chunk, self._kept = chunk[:cut], chunk[cut:]
        self._store(chunk)

    def flush(self) -> None:
        kept, self._kept = self._kept, b""
        self._store(kept)

    def close(self) -> None:
        self.flush()
        if self._file:
            self._file.close()

    def _start_of_partial_secret(self, chunk: bytes) -> int:
        """Where the end of the chunk begins to look like a secret that the next chunk may complete."""
        for start in range(max(0, len(chunk) - max(map(len, self._markers)) + 1), len(chunk)):
            if any(secret.startswith(chunk[start:]) for secret in self._markers):
                return start
        return len(chunk)

    def _store(self, chunk: bytes) -> None:
        if not chunk:
            return
        if self._markers:
            chunk = self._secret.sub(lambda found: self._markers[found[0]], chunk)
        if not self._file:
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
            self._file = open(self._path, "ab")  # noqa: SIM115
        self._file.write(chunk)
        self._file.flush()
        self.size += len(chunk)


def pump(pipes: dict[int, Log], until: Iterable[int], seconds: float | None, most: int | None = None) -> int | None:
    """Copy each pipe to its log until one of `until` can be read, and return that one.

    Returns None when time is up, when the logs hold more than `most` bytes, or when there is nothing
    to wait for. A pipe that ends leaves `pipes`.
    """
    deadline = None if seconds is None else time.monotonic() + seconds
    watched, logs = set(until), list(pipes.values())
    poll = select.poll()
    for fd in (*pipes, *watched):
        poll.register(fd, select.POLLIN)
    while pipes or watched:
        left = None if deadline is None else max(0.0, deadline - time.monotonic())
        ready = [fd for fd, _ in poll.poll(None if left is None else min(left, 3600) * 1000)]
        for fd in pipes.keys() & ready:
            if chunk := os.read(fd, 1 << 20):
                pipes[fd].write(chunk)
            else:
                poll.unregister(fd)
                del pipes[fd]
        for fd in watched.intersection(ready):
            return fd
        if left == 0 or (most and sum(log.size for log in logs) > most):
            break
    return None
