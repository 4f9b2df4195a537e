"""CSV and its relatives: which separator a text uses, and its rows."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from replan.planner.errors import BadInput
from replan.sheets import bounds
from replan.sheets.grid import TOP, filled_rows, tabulate
from replan.sheets.names import holds
from replan.sheets.table import Table

_USUAL = ",;\t|"
_NONE = "\0"
"""No text that gets here holds it, so it splits nothing."""
_WORDS = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " ", "none": _NONE}
_DECLARED = re.compile(r'"?sep=([^\r\n"])"?[,;\t]*(?=[\r\n])', re.IGNORECASE)
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


def lines(text: str) -> Iterator[str]:
    """Unlike `str.splitlines`, it does not hold them all at once, nor split at a form feed or U+2028."""
    return (match[0] for match in _LINE.finditer(text))


def read(
    source: str, text: str, default: str, separator: str | None, header: int | None, names: Sequence[str]
) -> Table:
    if declared := _DECLARED.match(text):
        text, separator = text[declared.end() :], separator or declared[1]
    chosen = _WORDS.get(separator.lower(), separator) if separator else _find_separator(text, default, header, names)
    if len(chosen) != 1 or chosen in '"\r\n':
        raise BadInput(f"--separator {separator!r}: give one character, 'tab' or 'none'")
    rows = list(filled_rows(_split(text, chosen)))
    table = tabulate(source, rows, header, names, chosen.replace(_NONE, default))
    split = next((row for row in rows[-len(table.rows) :] if any(row.cells[1:])), None)
    if split and not separator and table.rows and not any(table.columns[1:]):
        raise BadInput(
            f"the header has one column, but {split} has more; "
            f"give --separator none to keep each line whole, or --separator {_spelt(chosen)} to split it"
        )
    return table


def _split(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(max(csv.field_size_limit(), bounds.BYTES))
    spaced = f'{separator} "' in text
    # Without `strict`, a quote that is never closed would swallow the rows after it.
    reader = csv.reader(_narrow(text, separator), delimiter=separator, strict=True, skipinitialspace=spaced)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise BadInput(
            f"line {line}: a cell starts with a quote and does not end with one; "
            'close it, or write a cell such as "Big" Ltd as """Big"" Ltd"'
        ) from None


def _narrow(text: str, separator: str) -> Iterator[str]:
    for line in lines(text):
        if len(line) > bounds.CELLS:
            bounds.check(cells=line.count(separator))
        yield line


def _find_separator(text: str, default: str, header: int | None, names: Sequence[str]) -> str:
    scores = {}
    for separator in _USUAL:
        top = []
        with suppress(BadInput):  # Under the wrong separator, quotes seem out of place.
            for line, cells in islice(_split(text, separator), 10 * TOP):
                if line >= (header or 0) and "".join(cells).strip(f"{_USUAL} "):
                    top.append(cells)
                if len(top) == TOP:
                    break
        widths = Counter(len(cells) for cells in top if len(cells) > 1)
        named = bool(names) and any(len(cells) > 1 and holds(cells, names) for cells in top)
        if named or 2 * widths.total() > len(top) or (top and len(top[0]) > 1):
            scores[separator] = (named, widths.total(), max(widths.values()))
    best = [separator for separator, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        options = " or ".join(f"--separator {_spelt(separator)}" for separator in best)
        raise BadInput(f"its first lines split equally well in more than one way; give {options}")
    return best[0] if best else default


def _spelt(separator: str) -> str:
    return "tab" if separator == "\t" else f"'{separator}'"
