"""Reading an xlsx workbook: which sheet, and its rows as text."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import Any

import openpyxl
from openpyxl.utils import range_boundaries

from replan.planner import limits
from replan.planner.errors import BadInput, nearest
from replan.sheets import bounds
from replan.sheets.formats import shown
from replan.sheets.grid import TOP, Row, filled_rows, tabulate
from replan.sheets.names import holds, plain
from replan.sheets.table import Table

_LAST_ROW = 1_048_576
_BOMB_RATIO = 100
_ESCAPED = re.compile(r"_x(00[01][0-9A-F]|005F|FFF[EF])_", re.IGNORECASE)
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_UNCALCULATED = re.compile(rb'<c r="(\w+)"(?![^<>]*t="str")[^<>]*><f[^<>]*>[^<]*</f>(?:<v ?/>|<v></v>)?</c>')


def read(source: str, content: bytes, sheet: str | None, header: int | None, names: Sequence[str]) -> Table:
    try:
        _refuse_a_bomb(content)
        with warnings.catch_warnings(action="ignore"):  # They are about styles and extensions, which are not read.
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True, keep_links=False)
            with closing(book):
                page = _named(book.worksheets, sheet) if sheet else _only(book.worksheets, names)
                rows = _rows(page)
    except BadInput:
        raise
    except Exception as error:  # A damaged file can raise nearly anything in openpyxl.
        raise BadInput(
            f"it cannot be read as xlsx ({error}); if it has a password or another format, save it again as xlsx"
        ) from None
    table = tabulate(source, rows, header, names)
    if not sheet and len(book.worksheets) > 1:
        table.notes.insert(0, f"only the sheet {page.title!r} was read")
    return table


def _refuse_a_bomb(content: bytes) -> None:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:  # It never unpacks more than a member declares.
        size = sum(member.file_size for member in archive.infolist())
    if size > min(bounds.UNPACKED_BYTES, max(bounds.BYTES, _BOMB_RATIO * len(content))):
        raise BadInput(
            f"it unpacks to {size // limits.MB:,} MB; the limit is {bounds.UNPACKED_BYTES // limits.MB} MB, "
            f"and {_BOMB_RATIO} times the file's size; save the sheet as CSV"
        )


def _named(pages: Sequence[Any], sheet: str) -> Any:
    titles = [page.title for page in pages]
    for found in (
        [page for page in pages if page.title == sheet],
        [page for page in pages if plain(page.title) == plain(sheet)],
        [page for number, page in enumerate(pages, 1) if str(number) == sheet],
    ):
        if len(found) == 1:
            return found[0]
    raise BadInput(f"there is no sheet '{sheet}' among {', '.join(map(repr, titles))}{nearest(sheet, titles)}")


def _only(pages: Sequence[Any], names: Sequence[str]) -> Any:
    """The one visible sheet that has anything in it or, of several, the one that has the columns."""
    visible = [page for page in pages if page.sheet_state == "visible"] or pages
    tops = {page: top for page in visible if (top := list(islice(filled_rows(_lines(page)), TOP)))}
    found = [page for page, top in tops.items() if any(holds(row.cells, names) for row in top)] or list(tops)
    if len(found) > 1:
        raise BadInput(f"it has the sheets {', '.join(repr(page.title) for page in found)}; choose one with --sheet")
    return (found or visible)[0]


def _lines(page: Any) -> Iterator[tuple[int, list[str]]]:
    page.reset_dimensions()  # Some programs declare a size that is too small, and rows would be lost.
    for line, cells in enumerate(page.iter_rows(), 1):
        if line > _LAST_ROW:
            raise BadInput(f"it has a row past {_LAST_ROW:,}, which no sheet can have")
        yield line, [_text(cell) for cell in cells]


def _text(cell: Any) -> str:
    if isinstance(cell.value, str):
        return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), cell.value)
    return "" if cell.value is None else shown(cell.value, cell.number_format)


def _rows(page: Any) -> list[Row]:
    with page._get_source() as file:  # When it streams, openpyxl tells neither of merged cells nor of formulas.
        markup = file.read()
    if formula := _UNCALCULATED.search(markup):
        raise BadInput(
            f"cell {formula[1].decode()} has a formula that was never calculated; open the file in a spreadsheet "
            "and save it, or store the cell as text"
        )
    bounds.check(markup.count(b"</v></c></row>") + markup.count(b"</is></c></row>") - TOP)
    merged = _MERGED.findall(markup)
    del markup
    rows = {row.line: row for row in filled_rows(_lines(page))}
    spent = 0
    for area in merged:  # A cell that is merged down its column is seen in each of those rows.
        left, top, _, bottom = (edge or 1 for edge in range_boundaries(area.decode()))
        if top in rows and len(rows[top].cells) >= left:
            bounds.check(cells=(spent := spent + abs(bottom - top) * left))
            for cells in (rows[line].cells for line in range(top + 1, bottom + 1) if line in rows):
                cells += [""] * (left - len(cells))
                cells[left - 1] = rows[top].cells[left - 1]
    return list(rows.values())
