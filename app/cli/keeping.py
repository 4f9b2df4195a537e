"""The commands that look after runs: dossier, export, fork and gc."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Exit, Option

from replan.cli.options import Detach, Inputs, Json, Quiet, RunId, Wait, pairs

if TYPE_CHECKING:
    from replan.client.fork import Fork
    from replan.client.gc import Collection

DryRun = Annotated[bool, Option("--dry-run", help="Say what would be done, and change nothing.")]
_MOST_NAMED, _MOST_LINES = 8, 30


def dossier(
    run: RunId,
    escalation: Annotated[str | None, Argument(metavar="[ESCALATION]", help="By default, the oldest open one.")] = None,
    format: Annotated[Literal["text", "markdown", "json"], Option("--format", "-f", case_sensitive=False)] = "text",
    json: Json = False,
) -> None:
    """Show what happened at an escalation, what was tried, and how to answer it."""
    from replan.activities.ledger.store import Ledger
    from replan.cli.output import print_json, say
    from replan.views import briefing
    from replan.views import dossier as dossiers

    with Ledger() as ledger:
        found = dossiers.dossier(ledger, run, escalation)
    if json or format == "json":
        print_json(found)
    else:
        say(briefing.as_markdown(found) if format == "markdown" else briefing.as_plain_text(found))


def export(
    run: RunId,
    out: Annotated[Path | None, Option("--out", "-o", metavar="FILE", help="By default, stdout.")] = None,
    node: Annotated[str | None, Option("--node", metavar="NODE", help="Only this node's, or its items'.")] = None,
) -> None:
    """Write a run's searches as JSON Lines: requests, candidates, verdicts, outcome and cost."""
    from replan.activities.ledger.store import Ledger
    from replan.cli.output import say
    from replan.views import export as exports

    with Ledger() as ledger:
        records = exports.records(ledger, run, node)
        written = exports.save(records, out) if out else exports.write(records, sys.stdout)
    if out or not written:
        say(f"{written:,} search{'es' * (written != 1)}" + (f" written to {out}" if out else ""), sys.stderr)


def fork(
    run: RunId,
    start: Annotated[str, Option("--from", metavar="NODE", help="Run this node again, and all that follows it.")],
    file: Annotated[Path | None, Option("--plan", metavar="FILE", help="By default, the old run's plan.")] = None,
    id: Annotated[str | None, Option("--id", metavar="ID", help="Name the new run.")] = None,
    inputs: Inputs = None,
    ignore_edits: Annotated[
        list[str] | None, Option(metavar="PATH", help="Reuse nodes although this file or glob was edited. Repeatable.")
    ] = None,
    repeat: Annotated[
        bool, Option("--repeat", help="Let `once` nodes run again unasked, here or in the old run.")
    ] = False,
    dry_run: DryRun = False,
    wait: Wait = False,
    detach: Detach = False,
    quiet: Quiet = False,
    json: Json = False,
) -> None:
    """Start a new run that reuses what an old one verified.

    Exits as `run` does. The old run is not changed.
    """
    from replan.activities.ledger.store import Ledger
    from replan.cli.output import print_json, say
    from replan.client.files import read_plan
    from replan.client.fork import Draft, ForkStatus
    from replan.views.status import RunView

    given = pairs("--input", inputs)
    with Ledger() as ledger:
        drafting = partial(Draft, ledger, run, start, id=id, ignore_edits=ignore_edits or (), repeat=repeat)
        draft = drafting(plan=read_plan(file, given), file=file) if file else drafting(inputs=given)
        decided = draft.fork
        if dry_run:
            print_json(decided) if json else say("\n".join(_fork_lines(decided, "A fork")))
            return
        created = draft.store().run
        del draft  # It holds the whole of the old run.
        if not quiet:
            say("\n".join(_fork_lines(decided, f"{created.id}, a fork")), sys.stderr)

        from replan.cli.session import attend

        with redirect_stdout(StringIO() if json else sys.stdout):  # --detach prints the id, which the JSON holds.
            code = attend(ledger, created, wait=wait, detach=detach, quiet=quiet)
        if json:
            print_json(ForkStatus.of(RunView(ledger, created), decided))
    raise Exit(code)


def _fork_lines(fork: "Fork", subject: str) -> Iterator[str]:
    yield f"{subject} of {fork.parent} from {fork.start}, reuses {len(fork.reused):,} and runs {len(fork.rerun):,}"
    if fork.reused:
        yield f"  reuses {_named(fork.reused)}"
    # A long chain would have a line for each of its nodes, each naming the one before.
    crowded = len(fork.rerun) > _MOST_LINES
    inherited = "something that it needs is not reused"
    whys = ((id, inherited if crowded and why.cause == "ancestor" else why.text) for id, why in fork.rerun.items())
    yield from _grouped("runs", whys)
    yield from _grouped("asks before", fork.approval.items())
    yield from (f"  note: {note}" for note in fork.notes)


def _named(ids: list[str]) -> str:
    return ", ".join(ids[:_MOST_NAMED]) + (f" and {len(ids) - _MOST_NAMED:,} more" if len(ids) > _MOST_NAMED else "")


def _grouped(verb: str, reasons: Iterable[tuple[str, str]]) -> Iterator[str]:
    from replan.views.words import one_line

    groups = defaultdict(list)
    for id, why in reasons:
        groups[why].append(id)
    for why, ids in list(groups.items())[:_MOST_LINES]:
        yield one_line(f"  {verb} {_named(ids)}: {why}")
    if len(groups) > _MOST_LINES:
        yield f"  ... and {len(groups) - _MOST_LINES:,} more reasons; --json lists all"


def gc(
    runs: Annotated[list[str] | None, Argument(metavar="[RUN]...", help="Remove these, whatever their age.")] = None,
    older_than: Annotated[
        str | None, Option(metavar="AGE", help="Time since a run ended, such as 12h or 0. By default, 30d.")
    ] = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    """Remove runs that have ended, with their history, outputs and logs. Workspaces are not touched."""
    from replan.activities.ledger.store import Ledger
    from replan.cli.output import print_json, say
    from replan.client.gc import collect

    with Ledger() as ledger:
        done = collect(ledger, runs or (), older_than, dry_run=dry_run)
    print_json(done) if json else say("\n".join(_gc_lines(done)))


def _gc_lines(done: "Collection") -> Iterator[str]:
    from replan.views.units import clock, count, size

    verb = "Would remove" if done.dry_run else "Removed"
    width = max((len(run.id) for run in done.removed), default=0)
    yield from (f"{run.id:{width}}  {run.status:8}  ended {clock(run.ended)}" for run in done.removed)
    orphans = f" and {count(len(done.orphans), 'folder')} of no run" if done.orphans else ""
    freed = f", freeing {'at least ' * done.dry_run}{size(done.bytes)}" if done.bytes else ""
    yield f"{verb} {count(len(done.removed), 'run')}{orphans}{freed}."
    yield from (f"Kept {number:,}: {why}." for why, number in Counter(done.kept.values()).items())
    yield from (f"Note: {note}." for note in done.notes)
