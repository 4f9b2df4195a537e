"""A run's history as log lines."""

from loguru import logger

from replan.planner.run.messages import Entry
from replan.views.words import details, indented, one_line, sentence

_LEVELS = {"executing": "TRACE", "verified": "TRACE", "expanded": "TRACE", "attempt": "WARNING", "escalated": "WARNING"}
_UNLOGGED = {"pending", "ready", "try"}


def log_entry(run: str, entry: Entry) -> None:
    if entry.kind in _UNLOGGED or (entry.kind == "attempt" and entry.data["result"] == "verified"):
        return
    facts = "".join("\n" + indented(line, 4, most=5) for line in details(entry)) if entry.kind != "escalated" else ""
    subject = f"{run} {entry.node}" if entry.node else run
    log = logger.bind(run=run, node=entry.node, event=entry.kind)
    log.log(_LEVELS.get(entry.kind, "INFO"), "{}: {}{}", subject, one_line(sentence(entry)), facts)
