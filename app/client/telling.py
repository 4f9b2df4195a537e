"""A run's history as log lines."""

from loguru import logger

from replan.planner.run.messages import Entry
from replan.views.words import details, indented, one_line, sentence

_LEVELS = {"executing": "TRACE", "verified": "TRACE", "expanded": "TRACE", "attempt": "WARNING", "escalated": "WARNING"}
_UNLOGGED = {"pending", "ready", "try"}
_LAZY = logger.opt(lazy=True)


def log_entry(run: str, entry: Entry) -> None:
    if entry.kind in _UNLOGGED or (entry.kind == "attempt" and entry.data["result"] == "verified"):
        return
    _LAZY.log(
        _LEVELS.get(entry.kind, "INFO"),
        "{}",
        lambda: _line(run, entry),
        run=lambda: run,
        node=lambda: entry.node,
        event=lambda: entry.kind,
    )


def _line(run: str, entry: Entry) -> str:
    facts = "".join("\n" + indented(line, 4, most=5) for line in details(entry)) if entry.kind != "escalated" else ""
    return f"{run}{f' {entry.node}' if entry.node else ''}: {one_line(sentence(entry))}{facts}"
