"""What a node does: it notes that it began, has its effect half way through, and notes that it ended.

This file is copied into each workspace, as a user's module would lie there, so it imports nothing of the project.
"""

import os
import time

LOG = "effects.log"


def act(effect: str, seconds: float, node: str | None = None) -> str:
    """The effect is `good`, or `bad` for an action that claims success and must fail its check."""
    node, key = node or os.environ["REPLAN_NODE"], os.environ.get("REPLAN_IDEMPOTENCY_KEY", "-")
    for what, pause in (("began", seconds / 2), (effect, seconds / 2), ("ended", 0)):
        with open(LOG, "a") as log:
            log.write(f"{node} {what} {key} {os.getpid()} {os.environ['WHERE']} {time.time()}\n")
        time.sleep(pause)
    return node


def command(effect: str, seconds: float) -> str:
    """`act` for bash 5."""
    note = f'note() {{ echo "$REPLAN_NODE $1 $REPLAN_IDEMPOTENCY_KEY $$ $WHERE $EPOCHREALTIME" >> {LOG}; }}'
    pause = f"sleep {seconds / 2}; " if seconds else ""
    return f'LC_ALL=C; {note}; note began; {pause}note {effect}; {pause}note ended; echo "$REPLAN_NODE"'
