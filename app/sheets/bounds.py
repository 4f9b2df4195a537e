"""How large an input may be. Readers ask as they go, so that a refusal comes before the memory is spent."""

from replan.planner import limits
from replan.planner.errors import BadInput

ITEMS = limits.NODES
BYTES = 64 * limits.MB
UNPACKED_BYTES = 512 * limits.MB
COLUMNS = 16_384
CELLS = 20_000_000
"""Rows times columns: short rows under a wide header cost little in a file, and much once they are filled out."""


def check(rows: int = 0, columns: int = 0, cells: int = 0) -> None:
    for count, most, what in (
        (rows, ITEMS, "items"),
        (columns, COLUMNS, "columns"),
        (max(cells, rows * columns), CELLS, "cells"),
    ):
        if count > most:
            raise BadInput(f"it has more than the limit of {most:,} {what}; split it")
