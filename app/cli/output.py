"""What the commands print. Everything that came from a plan or a command passes through `printable`."""

import json
import os
import shutil
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TextIO

from pydantic_core import to_json

from replan.planner.errors import PlanError, ReplanError
from replan.planner.run.messages import DONE_WHEN, Entry
from replan.views.labels import WAITING, waiting_labels
from replan.views.model import Escalation, NodeStatus, RunStatus, RunSummary
from replan.views.units import clock, count, span
from replan.views.words import Teller, details, fact_text, indented, one_line, printable, sentence

if TYPE_CHECKING:
    from replan.views.logs import LogFile

STYLES = {
    "failed": ("✗", "red"),
    "executing": ("●", "yellow"),
    "ready": ("○", "blue"),
    "invalidated": ("-", "magenta"),
    "pending": ("·", "bright_black"),
    "verified": ("✓", "green"),
}
"""A mark and a colour for each state, in the order that they deserve a place on a short screen."""

_MOST_ROWS, _MOST_ESCALATIONS, _MOST_ERRORS, _JSON_LOG_BYTES = 60, 10, 200, 1 << 20


def say(text: str = "", file: TextIO | None = None) -> None:
    print(printable(text), file=file)


def drop_unread() -> None:
    """Python exits 120 if it cannot flush into a pipe that was closed."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _json(value: Any) -> str:
    return to_json(value, indent=2 if sys.stdout.isatty() else None, ensure_ascii=True).decode()


def print_json(value: Any) -> None:
    print(_json(value))


def print_error(error: ReplanError, as_json: bool) -> None:
    if not isinstance(error, PlanError):
        say(f"error: {error}", sys.stderr)
        errors: list[Any] = [{"message": printable(str(error))}]
    else:
        for problem in error.problems[:_MOST_ERRORS]:
            say(one_line(str(problem)), sys.stderr)
        more = f"; the first {_MOST_ERRORS} are shown, and --json lists all" * (len(error.problems) > _MOST_ERRORS)
        say(count(len(error.problems), "error") + more, sys.stderr)
        errors = [{"file": p.file, "line": p.line, "path": p.path, "message": p.message} for p in error.problems]
    if as_json:
        print(json.dumps({"ok": False, "errors": errors}))


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(one_line(cell).ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


@dataclass(frozen=True)
class Row:
    id: str
    state: str
    label: str
    remark: str
    needs: list[str]
    depth: int


def node_rows(nodes: Mapping[str, NodeStatus], most: int | None) -> tuple[list[Row], int]:
    """The nodes worth a line, and how many were left out. A child of `for_each` is shown only when it stands out."""
    done = Counter(id.partition("[")[0] for id, node in nodes.items() if "[" in id and node.state == "verified")
    ids = [id for id, n in nodes.items() if most is None or "[" not in id or n.state in ("failed", "executing")]
    urgency = {state: rank for rank, state in enumerate(STYLES)}
    shown = sorted(ids, key=lambda id: urgency[nodes[id].state])[:most]
    place = {id: index for index, id in enumerate(ids)}
    rows, waiting = [], waiting_labels(nodes)
    for id in sorted(shown, key=lambda id: (id.startswith("@"), place[id.partition("[")[0]], place[id])):
        node = nodes[id]
        label: str = (
            "accepted" if node.override else "skipped" if node.skipped else "reused" if node.reused else node.state
        )
        label = {True: "undone", False: "not undone", None: waiting.get(id, label)}[node.undone]
        notes = [
            f"{done[id]:,}/{node.items:,} items" if node.items is not None else "",
            count(node.attempts, "attempt") if node.attempts > 1 else "",
            fact_text(node.facts[0]) if node.facts and not node.override else node.goal,
        ]
        rows.append(Row(id, node.state, label, one_line("; ".join(filter(None, notes))), node.needs, "[" in id))
    return rows, len(ids) - len(shown)


def tally(nodes: Mapping[str, NodeStatus]) -> str:
    waiting = waiting_labels(nodes)
    states = Counter("accepted" if n.override else waiting.get(id, n.state) for id, n in nodes.items() if id[0] != "@")
    return ", ".join(
        f"{states[state]:,} {state}" for state in (*reversed(STYLES), *WAITING, "accepted") if states[state]
    )


def _headline(run: RunStatus) -> str:
    spent = [
        count(n, what)
        for n, what in ((run.spent.repairs, "repair"), (run.spent.replans, "replan"), (run.spent.tokens, "token"))
        if n
    ]
    overridden = ["done_when accepted by a person"] if run.done_when and run.done_when.override else []
    return f"{run.id}: {run.status} after {span(run.seconds)} ({'; '.join([tally(run.nodes), *spent, *overridden])})"


def print_ending(run: RunStatus) -> None:
    say(_headline(run), sys.stderr)
    _print_next_steps(run, sys.stderr)


def print_status(run: RunStatus, every_node: bool) -> None:
    say(_headline(run))
    say(f"{one_line(run.goal)}\n" if run.goal else "")
    nodes = run.nodes | ({DONE_WHEN: run.done_when} if run.done_when else {})
    rows, hidden = node_rows(nodes, None if every_node else _MOST_ROWS)
    print_table([("  " * row.depth + row.id, row.label, row.remark[:100]) for row in rows])
    if hidden:
        say(f"... and {hidden:,} more; --all lists them")
    if run.spent.generation.calls:
        from replan.views.funnel import cost_texts

        say()
        print_table(list(cost_texts(run.spent).items()))
    _print_next_steps(run, sys.stdout)


def _escalation_texts(escalations: list[Escalation], *, bare: bool = False) -> Iterator[str]:
    if not escalations:
        return
    from replan.activities.ledger.store import Ledger
    from replan.views.asks import explained, unreadable
    from replan.views.reasons import escalation_text
    from replan.views.searches import behind

    with Ledger() as ledger:
        for each in (explained(ledger, each) if bare else each for each in escalations):
            try:
                text = escalation_text(each, behind(ledger, each))
            except Exception as error:  # It must not hide the others.
                text = escalation_text(unreadable(each, error), None)
            yield text


def _print_settled(run: RunStatus, file: TextIO) -> None:
    """A quest whose last item is settled may end as aborted, which is no failure of that last answer."""
    from replan.activities.ledger.items import Items
    from replan.activities.ledger.store import Ledger

    with Ledger() as ledger:
        counts = Items(ledger, run.id).counts()
    if counts["DONE"] and not (counts["TODO"] or counts["REVIEW"]):
        settled = f"Every item is settled: {counts['PASS']:,} PASS, {counts['DONE']:,} DONE."
        say(f"\n{settled} A run with a DONE item ends as aborted, and its results are kept.", file)


def _print_next_steps(run: RunStatus, file: TextIO) -> None:
    if left := [id for id, node in run.nodes.items() if node.undone is False]:
        say(f"\nNot undone: {', '.join(left[:20])}; see `replan history {run.id}`", file)
    for text in _escalation_texts(run.escalations[:_MOST_ESCALATIONS], bare=True):
        say("\n" + text, file)
    if len(run.escalations) > _MOST_ESCALATIONS:
        say(f"\n... and {len(run.escalations) - _MOST_ESCALATIONS:,} more; see `replan inbox`", file)
    if (asked := sum(node.item == "TODO" for node in run.nodes.values())) and run.status != "aborted":
        say(f"\nIt waits for {count(asked, 'answer')}. See what is asked with: replan quest next {run.id}", file)
    if run.status == "aborted" and any(node.item == "DONE" for node in run.nodes.values()):
        _print_settled(run, file)
    if run.status == "interrupted":
        say(f"\nGo on with: replan resume {run.id}", file)


def print_inbox(escalations: list[Escalation]) -> None:
    from replan.activities.ledger.items import remaining_by_run
    from replan.activities.ledger.store import Ledger

    say("\n\n".join(_escalation_texts(escalations)) or "Nothing waits for a person.")
    with Ledger() as ledger:
        for run, asked in remaining_by_run(ledger).items():
            if ledger.standing(run) not in ("stopping", "aborted"):
                say(f"\n{run} asks for {count(asked, 'answer')}. See what with: replan quest next {run}")


def print_runs(runs: list[RunSummary]) -> None:
    rows = [(run.id, run.status, clock(run.created), span(run.seconds), run.goal[:80]) for run in runs]
    print_table([("RUN", "STATUS", "STARTED", "TIME", "GOAL"), *rows] if rows else [["There are no runs yet."]])


def print_history(parts: Iterable[list[Entry]], width: int) -> None:
    teller, second = Teller(), lru_cache(64)(clock)
    for entries in parts:
        lines = []
        for entry in filter(None, map(teller, entries)):
            lines.append(f"{second(int(entry.at))}  {(entry.node or '').ljust(width)}  {one_line(sentence(entry))}")
            if "facts" in entry.data or "evidence" in entry.data:
                lines += (indented(line, width + 25) for line in details(entry))
        if lines:
            say("\n".join(lines))


def print_history_as_json(parts: Iterable[list[Entry]]) -> None:
    before = "["
    for entries in filter(None, parts):
        listed = _json([{"seq": e.seq, "at": e.at, "node": e.node, "kind": e.kind, **e.data} for e in entries])
        sys.stdout.write(before + listed[1:-1].rstrip())
        before = ","
    print("[]" if before == "[" else "\n" * sys.stdout.isatty() + "]")


def print_logs(files: "list[LogFile]") -> None:
    """Headings go to stderr, so that stdout in a pipe is the logs byte for byte."""
    for file in files:
        say(f"--- attempt {file.attempt}, {file.source} {file.stream}", sys.stderr)
        if sys.stdout.isatty():
            with file.path.open(errors="replace") as text:
                while chunk := text.read(1 << 16):
                    sys.stdout.write(printable(chunk))
        else:
            with file.path.open("rb") as content:
                shutil.copyfileobj(content, sys.stdout.buffer)
        sys.stdout.flush()


def print_logs_as_json(files: "list[LogFile]") -> None:
    """Each log's path and size, with its last megabyte."""
    from replan.activities.processes.commands import tail

    print_json([vars(f) | {"bytes": f.path.stat().st_size, "text": tail(f.path, _JSON_LOG_BYTES)} for f in files])
