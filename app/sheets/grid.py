"""From the rows of a text file or a sheet to a table: which row is the header, and which rows are items."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from replan.planner.errors import BadInput
from replan.sheets import bounds
from replan.sheets.names import holds, letter
from replan.sheets.table import LIST_COLUMN, Table

TOP = 100
"""How many rows are looked at to find the header and the separator."""
_TOTAL = re.compile(r"(grand |sub-?)?totals?:?|sum:?", re.IGNORECASE)
_NOT_A_NAME = re.compile(r"[-+]?\d[\d.,:/ -]*|\S+@\S+\.\S+|\w+://\S+|.*:")


class Row(NamedTuple):
    line: int
    cells: list[str]
    """Without the empty ones at its end."""
    after_gap: bool

    @property
    def filled(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())

    def __str__(self) -> str:
        text = ", ".join(cell for cell in self.cells if cell)
        return f"line {self.line} ({text[:50] + '...' * (len(text) > 50)!r})"


def filled_rows(lines: Iterable[tuple[int, list[str]]]) -> Iterable[Row]:
    gap, rows, seen = False, 0, 0
    for line, cells in lines:
        seen += len(cells)
        bounds.check(rows - TOP, cells=seen)
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            rows += 1
            yield Row(line, cells, gap)
        gap = not cells


def tabulate(source: str, rows: list[Row], header: int | None, names: Sequence[str], separator: str = ",") -> Table:
    """`header` is the header's line, 0 if there is none, or None to find it. `names` are expected in it."""
    if not rows:
        raise BadInput("it has no items")
    if header is None:
        start = _find_header(rows[:TOP], names)
    elif (start := next((i for i, row in enumerate(rows) if row.line == header), -1)) < 0 and header:
        raise BadInput(f"--header {header}: no row starts on that line; the first is {rows[0]}")
    columns, body = rows[start].cells if start >= 0 else [], rows[start + 1 :]
    notes = [f"{row} is above the header, and is not an item" for row in rows[: max(start, 0)][:TOP]]
    if len(columns) > 1 and (repeats := [row for row in body if row.cells == columns]):
        body = [row for row in body if row.cells != columns]
        notes.append(f"{_some(repeats)} repeats the header, and is not an item")
    if columns and (longer := [row for row in body if len(row.cells) > len(columns)]):
        notes.append(f"{_some(longer)} has more cells than the header")
    if columns and body:
        notes += _odd_items(columns, body, names)
    width = max([len(columns), *(len(row.cells) for row in body)])
    bounds.check(len(body), width)
    if not columns and width == 1:
        return Table(source, "list", [LIST_COLUMN], [[row.cells[0].strip()] for row in body])
    columns = columns or [letter(index) for index in range(width)]
    for cells in (columns, *(row.cells for row in body)):
        cells += [""] * (width - len(cells))
    return Table(source, "cells", columns, [row.cells for row in body], separator=separator, notes=notes)


def _odd_items(columns: list[str], body: list[Row], names: Sequence[str]) -> Iterable[str]:
    """Totals, units and footnotes stay items: one too many is seen, and one too few is not."""
    for index, name in enumerate(columns):
        if holds(names, [name]) and (
            blank := [row for row in body if not "".join(row.cells[index : index + 1]).strip()]
        ):
            yield f"{_some(blank)} has nothing under {name.strip()!r}; delete it if it is not an item"
    last = body[-1]
    if _TOTAL.fullmatch(next(filter(None, map(str.strip, last.cells)))) or (
        last.after_gap and last.filled == 1 < len(columns)
    ):
        yield f"{last} looks like a total or a footnote; delete it if it is not an item"


def _some(rows: list[Row]) -> str:
    return f"{rows[0]}" + (f", like {len(rows) - 1:,} more," if rows[1:] else "")


def _find_header(top: list[Row], names: Sequence[str]) -> int:
    """The names settle it. Without them, only a row that can hardly be anything else is taken."""
    counts = Counter(len(row.cells) for row in top)
    usual = max(counts, key=lambda width: (counts[width] * (2 if width > 1 else 1), width))
    first = next((i for i, row in enumerate(top) if row.filled > 1 or len(row.cells) >= usual), 0)
    if names:
        named = [i for i, row in enumerate(top) if holds(row.cells, names)]
        if wide := [i for i in named if i >= first]:
            return wide[0]
        if named:
            return named[0]
        # The caller will refuse the missing column. The row with most of the others gives the best message.
        return max(range(len(top)), key=lambda i: (sum(holds(top[i].cells, [name]) for name in names), i == first))
    row = top[first]
    if usual == 1 and row.filled == 1:
        raise BadInput(f"{row} may be a header or the first item; give --header {row.line}, or --header 0 for a list")
    fuller = next((i for i in range(first + 1, len(top)) if top[i].filled > row.filled), None)
    if fuller and (len(row.cells) < usual or row.filled == 1 or (fuller == first + 1 and _names_only(top[fuller]))):
        other = top[fuller]
        raise BadInput(f"the header may be {row} or {other}; give --header {row.line} or --header {other.line}")
    gaps = [other.after_gap for other in top[first + 1 : first + 4]]
    set_apart = (first and not row.after_gap) or (any(gaps[:1]) and not all(gaps))
    if not _names_only(row) or (row.filled <= 2 and set_apart):
        raise BadInput(f"{row} may not be the header; give its line, as in --header {row.line}, or --header 0 for none")
    return first


def _names_only(row: Row) -> bool:
    return not any(_NOT_A_NAME.fullmatch(cell.strip()[:200]) for cell in row.cells)
