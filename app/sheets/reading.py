"""The one way in: a path and its options, to the reader for that kind of input."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from replan.planner import limits
from replan.planner.errors import BadInput
from replan.sheets import bounds, delimited, folders, records
from replan.sheets.grid import filled_rows, tabulate
from replan.sheets.names import letter
from replan.sheets.table import Table

_KINDS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv"), "a CSV or TSV file"),
    **dict.fromkeys(("", ".txt", ".text", ".list", ".lst"), "a text file"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "JSON"),
    **dict.fromkeys((".xlsx", ".xlsm"), "a workbook"),
}
_OPTIONS = {
    "a CSV or TSV file": ("header", "separator", "encoding"),
    "a text file": ("header", "separator", "encoding"),
    "JSON": ("encoding",),
    "a workbook": ("sheet", "header"),
    "a folder": ("glob",),
}
_LETTERS = re.compile(r"A?[A-Z]")
_FENCED = re.compile(r"\s*```\w*([\r\n].*[\r\n])```\s*", re.DOTALL)
"""A list that was copied from a chat or a Markdown page."""


def read(
    path: str | os.PathLike[str],
    *,
    sheet: str | None = None,
    cols: Sequence[str] = (),
    glob: str | None = None,
    header: int | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    wanted: Iterable[str] = (),
) -> Table:
    """Read a file or a folder of items, or raise BadInput.

    `cols` chooses the columns that the agent is shown, by name or letter. `header` is the header's line, or 0 for none.
    `wanted` names the columns that the gate reads: they must be there, and they tell the header from a title.
    """
    file, wanted = Path(path), list(wanted)
    names = [*wanted, *(name for name in cols if not _LETTERS.fullmatch(name))]
    source, suffix = os.path.realpath(file), file.suffix.lower()
    try:
        file.stat()
        if not (kind := "a folder" if file.is_dir() else _KINDS.get(suffix)):
            raise BadInput(f"{suffix} files are not read; save it as .csv, .tsv, .xlsx, .jsonl, .json or .txt")
        given = {"sheet": sheet, "glob": glob, "header": header, "separator": separator, "encoding": encoding}
        if idle := [name for name, value in given.items() if value is not None and name not in _OPTIONS[kind]]:
            raise BadInput(f"--{idle[0]} does not apply to {kind}")
        if kind == "a folder":
            table = folders.read(Path(source), glob)
        elif kind == "a workbook":
            from replan.sheets import workbook

            table = workbook.read(source, _content(file), sheet, header, names)
        elif kind == "JSON":
            table = records.read(source, _text(file, encoding), lines=suffix != ".json")
        elif kind == "a text file" and not (wanted or cols or header or separator):
            table = _plain_list(source, _text(file, encoding), sure=header == 0)
        else:
            default = {".tsv": "\t", ".tab": "\t", ".psv": "|", ".csv": ","}.get(suffix, "\t")
            table = delimited.read(source, _text(file, encoding), default, separator, header, names)
        bounds.check(len(table.rows), len(table.columns))
        if not table.rows:
            raise BadInput("it has no items")
        table = replace(table, chosen=list(dict.fromkeys(index for name in cols for index in _choose(table, name))))
        for name in wanted:
            table.find(name)
    except OSError as error:
        raise BadInput(f"{file}: {error.strerror}") from None
    except BadInput as error:
        raise BadInput(f"{file}: {error}") from None
    return table


def _choose(table: Table, name: str) -> list[int]:
    try:
        return table.find(name)
    except BadInput:
        if table.kind == "cells" and name in (letters := [letter(index) for index in range(len(table.columns))]):
            return [letters.index(name)]
        raise


def _content(file: Path) -> bytes:
    with file.open("rb") as stream:
        content = stream.read(bounds.BYTES + 1)
    if len(content) > bounds.BYTES:
        raise BadInput(f"it is larger than the limit of {bounds.BYTES // limits.MB} MB; split it")
    return content


def _text(file: Path, encoding: str | None) -> str:
    content = _content(file)
    advice = "save it as UTF-8, or name its encoding, as in --encoding cp1252 or --encoding utf-16"
    try:
        text = content.decode(encoding or "utf-8")
    except LookupError:
        raise BadInput(f"--encoding {encoding}: there is no such encoding") from None
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise BadInput(f"line {line} is not {encoding or 'UTF-8'} text; {advice}") from None
    if "\0" in text:
        raise BadInput(f"it holds a NUL character, so it is not {encoding or 'UTF-8'} text; {advice}")
    text = text.removeprefix("\ufeff").replace("\n\ufeff", "\n")  # In files that were joined, each part has one.
    return fenced[1] if (fenced := _FENCED.fullmatch(text)) else text


def _plain_list(source: str, text: str, *, sure: bool) -> Table:
    rows = list(filled_rows((number, [line.strip()]) for number, line in enumerate(delimited.lines(text), 1)))
    if not sure and 2 * len(tabbed := [row for row in rows if "\t" in row.cells[0]]) > len(rows):
        raise BadInput(f"{tabbed[0]} has tabs; give --separator tab for a table, or --header 0 for a plain list")
    return tabulate(source, rows, 0, ())
