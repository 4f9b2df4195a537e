"""Lists of items as people save them: `read` gives a `Table`, and `write` gives it back with results beside it."""

from replan.sheets.reading import read
from replan.sheets.table import Table
from replan.sheets.writing import write

__all__ = ["Table", "read", "write"]
