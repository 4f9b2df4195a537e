"""The `quest` commands."""

import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Argument, Exit, Option, Typer

from replan.cli.options import Json
from replan.planner import limits
from replan.planner.errors import BadInput
from replan.views.units import count

if TYPE_CHECKING:
    from replan.quests.desk import Desk

T = TypeVar("T")
QuestId = Annotated[str, Argument(metavar="ID", help="A quest, or a run that has `ask` nodes.")]
_EXITS = {"PASS": 0, "FAIL": 1, "REVIEW": 3}

quest = Typer(
    help="Have outside agents work through a list, behind a gate.", no_args_is_help=True, rich_markup_mode=None
)


@quest.command()
def scan(
    items: Annotated[Path, Argument(metavar="ITEMS", help="CSV, TSV, xlsx, JSON Lines, a plain list or a folder.")],
    gate: Annotated[Path, Option(metavar="FILE", help="The prompt and the checks.")],
    id: Annotated[str | None, Option("--id", metavar="ID", help="Name the quest.")] = None,
    sheet: Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")] = None,
    col: Annotated[
        list[str] | None, Option(metavar="NAME", help="Show the agent only this column. Repeatable.")
    ] = None,
    glob: Annotated[str | None, Option(metavar="PATTERN", help="The files of a folder.")] = None,
    header: Annotated[int | None, Option(metavar="LINE", help="The line of the header, or 0 for none.")] = None,
    separator: Annotated[str | None, Option(metavar="CHAR", help="What stands between the cells.")] = None,
    encoding: Annotated[str | None, Option(metavar="NAME", help="If it is not UTF-8.")] = None,
    workspace: Annotated[
        Path | None, Option(metavar="DIR", help="Where checks run. By default, the gate's folder.")
    ] = None,
    json: Json = False,
) -> None:
    """Make a quest from a list of items. The gate is fixed at this moment."""
    from replan.activities.ledger.store import Ledger
    from replan.cli.output import say
    from replan.quests import scan as scanning
    from replan.quests.words import next_command

    reading = scanning.Reading(
        sheet=sheet, cols=col or (), glob=glob, header=header, separator=separator, encoding=encoding
    )
    with Ledger() as ledger:
        run, notes = scanning.scan(ledger, items, gate, id, workspace, **reading)
    for note in notes:
        say(f"note: {note}", sys.stderr)
    tally = _at_the_desk(run.id, scanning.open_items)
    total = tally.TODO + tally.PASS + tally.REVIEW + tally.DONE
    text = f"{run.id}: {count(total, 'item')}, {tally.remaining:,} remaining. An agent starts with: "
    text += next_command(run.id)
    _print({"id": run.id, "items": total, **vars(tally), "notes": notes}, text, json)


@quest.command("next")
def next_item(
    id: QuestId,
    agent: Annotated[str, Option(metavar="NAME", help="Agents that work at once each need a name.")] = "agent",
    json: Json = False,
) -> None:
    """Get an item to work on: the same one until it is settled."""
    from replan.quests.words import turn_text

    turn = _at_the_desk(id, lambda desk: desk.next(agent))
    _print(turn, turn_text(id, agent, turn), json)


@quest.command()
def submit(
    id: QuestId,
    item: Annotated[str, Argument(metavar="ITEM", help="As `next` gave it.")],
    data: Annotated[
        str | None, Option(metavar="JSON", help="The answer. @FILE reads a file, and - reads stdin.")
    ] = None,
    give_up: Annotated[str | None, Option(metavar="WHY", help="Hand the item to a person.")] = None,
    json: Json = False,
) -> None:
    """Submit an answer to the gate. Exits 0 PASS, 1 FAIL, 3 REVIEW, 2 refused."""
    from replan.quests.words import judged_text

    if (data is None) == (give_up is None):
        raise BadInput("give either --data or --give-up")
    answer = None if data is None else _parsed(data)
    judged = _at_the_desk(id, lambda desk: desk.submit(item, answer, give_up=give_up))
    _print(judged, judged_text(judged), json)
    raise Exit(_EXITS[judged.verdict])


@quest.command()
def correct(
    id: QuestId,
    item: Annotated[str, Argument(metavar="ITEM", help="One that is in review.")],
    data: Annotated[str, Option(metavar="JSON", help="Your answer. @FILE reads a file, and - reads stdin.")],
    json: Json = False,
) -> None:
    """Give your own answer for an item in review. Exits 0 PASS, 3 still in REVIEW, 2 refused."""
    from replan.quests.words import corrected_text

    answer = _parsed(data)
    judged = _at_the_desk(id, lambda desk: desk.correct(item, answer))
    _print(judged, corrected_text(judged), json)
    raise Exit(_EXITS[judged.verdict])


@quest.command()
def status(id: QuestId, json: Json = False) -> None:
    """Count the items in each state."""
    from replan.activities.ledger.store import Ledger
    from replan.quests.desk import Desk
    from replan.quests.words import tally_text

    with Ledger() as ledger:
        tally = (desk := Desk(ledger, id)).status()
        _print(tally, tally_text(tally, desk.cancellation() if tally.cancelled else None), json)


@quest.command()
def export(
    id: QuestId,
    out: Annotated[Path, Option(metavar="FILE", help="A name that ends in .csv, .tsv, .xlsx or .jsonl.")],
    json: Json = False,
) -> None:
    """Write the input's rows and columns, with the results beside them."""
    from replan.activities.ledger.store import Ledger
    from replan.quests import results
    from replan.quests.desk import Desk

    with Ledger() as ledger:
        rows = results.export(Desk(ledger, id), out)
    _print({"out": str(out), "rows": rows}, f"{out}: {rows:,} rows", json)


def _parsed(data: str) -> Any:
    import json

    try:
        if data == "-" or data.startswith("@"):
            with sys.stdin.buffer if data == "-" else Path(data[1:]).open("rb") as file:
                if len(content := file.read(limits.OUTPUT_BYTES + 1)) > limits.OUTPUT_BYTES:
                    raise BadInput(f"a submission is limited to {limits.OUTPUT_BYTES // limits.MB} MB")
            return json.loads(content)
        return json.loads(data)
    except OSError as error:
        raise BadInput(f"cannot read {data[1:]}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f'--data is not JSON ({error}); text needs double quotes, as in \'{{"key": "text"}}\'') from None


def _at_the_desk(id: str, work: "Callable[[Desk], Awaitable[T]]") -> T:
    import asyncio

    from replan.activities.ledger.store import Ledger
    from replan.quests.desk import Desk

    async def attend(desk: Desk) -> T:
        try:
            return await work(desk)
        finally:
            await desk.close()

    with Ledger() as ledger:
        return asyncio.run(attend(Desk(ledger, id)))


def _print(value: Any, text: str, as_json: bool) -> None:
    from replan.cli.output import print_json, say

    if as_json:
        print_json(value)
    else:
        say(text)
