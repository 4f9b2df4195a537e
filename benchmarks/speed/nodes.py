"""What a node does under every engine: it leaves one line in a log, by its own clock.

This file is copied into each workspace, as a user's module would lie there, so it imports nothing of the project.
"""

import os
import time

LOG = "ran.log"


def work(node: str, seconds: float = 0) -> None:
    began = time.time()
    if seconds:
        time.sleep(seconds)
    log = os.open(LOG, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    os.write(log, f"{node} {began} {time.time()}\n".encode())
    os.close(log)


def fail(node: str) -> None:
    work(node)
    raise RuntimeError("this node always fails")


def command(node: str, seconds: float) -> str:
    """`work` for bash 5."""
    return f'LC_ALL=C; began=$EPOCHREALTIME; sleep {seconds:.4f}; echo "{node} $began $EPOCHREALTIME" >> {LOG}'
