"""The one way out: a table's rows with their results, in a file that appears whole or not at all."""

import csv
import io
import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from replan.planner.errors import BadInput
from replan.sheets import bounds
from replan.sheets.names import distinct
from replan.sheets.table import Table

Results = Sequence[Mapping[str, Any]]

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_HARMLESS = re.compile(r"\s*(?:[-+]\d[\d.,]*(?:[eE][-+]?\d+)?%?|[-+][.,]\d+|-+|\+)\s*")
_NUMBER = re.compile(r"0|-?[1-9]\d{0,10}|-?(?:0|[1-9]\d{0,8})\.\d{0,5}[1-9]", re.ASCII)
"""What a spreadsheet shows just as it was typed."""
_UNFIT = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")
"""What xlsx holds only as an escape such as _x001B_, and the start of a text that looks like one."""
_CELL_UNITS = 32_767


def write(path: str | os.PathLike[str], table: Table, results: Results) -> None:
    """Write each row of `table` with its mapping of `results`, in the format that the extension names."""
    if len(results) != len(table.rows):
        raise ValueError(f"{len(results)} results for {len(table.rows)} rows")
    suffix, target = Path(path).suffix.lower(), Path(os.path.realpath(path))
    if _is_input(target, table):
        raise BadInput(f"{path} is the quest's input, which is never overwritten; give another name")
    if suffix not in (".csv", ".tsv", ".xlsx", ".jsonl"):
        raise BadInput(f"{path}: the name must end in .csv, .tsv, .xlsx or .jsonl")
    added = _result_columns(table, results)
    unfinished = target.with_name(f".replan-{secrets.token_hex(8)}.tmp")
    try:
        if target.exists() and not target.is_file():
            raise BadInput(f"{path} is a folder or a device; give the name of a file")
        with unfinished.open("xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, unfinished)
            if suffix == ".jsonl":
                _write_jsonl(file, table, results, added)
            elif suffix == ".xlsx":
                _write_xlsx(file, table, list(_grid(table, results, added)))
            else:
                separator = "\t" if suffix == ".tsv" else ";" if table.separator == ";" else ","
                _write_csv(file, _grid(table, results, added), separator)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(target)
    except OSError as error:
        raise BadInput(f"{path} cannot be written: {error.strerror}") from None
    finally:
        with suppress(OSError):
            unfinished.unlink()


def _is_input(target: Path, table: Table) -> bool:
    inputs = [row[0] for row in table.rows] if table.kind == "files" else [table.source]
    if str(target) in inputs:
        return True
    if os.path.exists(target):
        return any(os.path.exists(each) and target.samefile(each) for each in inputs)
    return False


def _result_columns(table: Table, results: Results) -> dict[str, str]:
    """Each key of the results, and its column: `result_email` if the input has an `Email`."""
    keys = list(dict.fromkeys(key for result in results for key in result))
    inputs = {key.strip().casefold() for key in table.keys()}  # noqa: SIM118
    taken, added = inputs | {key.casefold() for key in keys}, {}
    for key in keys:
        name = key
        if key.strip().casefold() in inputs:
            while (name := f"result_{name}").casefold() in taken:
                pass
            taken.add(name.casefold())
        added[key] = name
    return added


def _grid(table: Table, results: Results, added: dict[str, str]) -> Iterator[list[Any]]:
    yield [*table.columns, *added.values()]
    for row, result in zip(table.rows, results, strict=True):
        yield [*(map(row.get, table.columns) if table.kind == "records" else row), *map(result.get, added)]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)


def _write_jsonl(file: BinaryIO, table: Table, results: Results, added: dict[str, str]) -> None:
    keys = distinct(table.columns)
    for row, result in zip(table.rows, results, strict=True):
        record = row if table.kind == "records" else dict(zip(keys, row, strict=True))
        line = json.dumps(record | {name: result.get(key) for key, name in added.items()}, ensure_ascii=False)
        line = re.sub("[\x85\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", line)  # Some readers split there.
        file.write(f"{line}\n".encode(errors="backslashreplace"))


def _write_csv(file: BinaryIO, grid: Iterator[list[Any]], separator: str) -> None:
    # Without the byte-order mark, Excel does not take the file for UTF-8.
    text = io.TextIOWrapper(file, "utf-8-sig", "backslashreplace", newline="")
    csv.writer(text, delimiter=separator).writerows([_inert(_text(value)) for value in row] for row in grid)
    text.detach()


def _inert(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) and not _HARMLESS.fullmatch(cell) else cell


def _write_xlsx(file: BinaryIO, table: Table, grid: list[list[Any]]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    header, width = grid[0], len(grid[0])
    for index in range(len(table.columns) if table.kind == "cells" else 0):
        if all(not row[index] or _NUMBER.fullmatch(row[index]) for row in grid[1:]):  # One 007 keeps it all text.
            for row in grid[1:]:
                row[index] = json.loads(row[index] or "null")
    further: dict[tuple[int, int], int] = {}
    for row in grid:
        for index, value in enumerate(row[:width]):
            if (
                value is None
                or isinstance(value, bool)
                or (not isinstance(value, str) and _NUMBER.fullmatch(f"{value}"))
            ):
                continue
            row[index], *rest = _pieces(_text(value))
            for part, piece in enumerate(rest, 2):
                place = further.setdefault((index, part), width + len(further))
                row += [None] * (place + 1 - len(row))
                row[place] = piece
    header += [None] * (width + len(further) - len(header))
    for (index, part), place in further.items():
        header[place] = header[place] or f"{header[index][:200]} (part {part})"
    if len(header) > bounds.COLUMNS:
        raise BadInput(f"a sheet holds {bounds.COLUMNS:,} columns, and this needs {len(header):,}; export to .jsonl")

    book = Workbook(write_only=True)
    page = book.create_sheet("Results")
    page.freeze_panes = "A2"

    def cell(value: Any) -> Any:
        if not isinstance(value, str) or not value.startswith(("=", "#")):
            return None if value == "" else value
        made = WriteOnlyCell(page, value)
        made.data_type = "s"  # Left to itself, openpyxl would make it a formula or an error.
        made.quotePrefix = True
        return made

    for row in grid:
        page.append([cell(value) for value in row])
    book.save(file)


def _pieces(text: str) -> list[str]:
    """A text in xlsx's escapes, cut so that each piece fits a cell. Excel counts an emoji as two characters."""
    whole = _escaped(text)
    if len(whole.encode("utf-16-le")) <= 2 * _CELL_UNITS:
        return [whole]
    pieces, start, used = [], 0, 0
    for index, character in enumerate(text):
        size = len("_x0000_") if _UNFIT.match(text, index) else 1 + (character > "\uffff")
        if used + size > _CELL_UNITS:
            pieces.append(_escaped(text[start:index]))
            start, used = index, 0
        used += size
    return [*pieces, _escaped(text[start:])]


def _escaped(text: str) -> str:
    return _UNFIT.sub(lambda match: f"_x{ord(match[0]):04X}_", text)
