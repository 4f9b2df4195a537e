"""An input as it was read, and the items that a gate sees in it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from replan.planner.errors import BadInput, nearest
from replan.sheets.names import distinct, letter, plain

Kind = Literal["cells", "records", "list", "files"]
LIST_COLUMN = "item"


@dataclass(frozen=True)
class Table:
    """All of it is JSON: `Table(**json.loads(json.dumps(vars(table))))` is the same table."""

    source: str
    """The input's absolute path, with links resolved."""
    kind: Kind
    columns: list[str]
    """As typed, so they may repeat or be empty. Cells beyond the header have an empty name."""
    rows: list[Any]
    """One for each item: a list with a cell for each column or, for `records`, the JSON object."""
    chosen: list[int] = field(default_factory=list)
    """The columns that the agent is shown. With none, it is shown all."""
    separator: str = ","
    notes: list[str] = field(default_factory=list)
    """What the user should know of how it was read, such as the lines that were taken for a title."""

    def items(self, wanted: Iterable[str] = ()) -> list[Any]:
        """A value for each row of a list, else a mapping of the chosen columns and the `wanted` ones.

        A wanted column goes by the name that it was asked for, and any other by its own.
        """
        fields = self._fields(wanted := list(wanted))
        if self.kind == "list":
            return [row[0] for row in self.rows]
        if self.kind == "records":
            return [self._record(row, fields, wanted) for row in self.rows]
        tidy = _tidy if self.kind == "cells" else str
        return [{name: tidy(row[found[0]]) for name, found in fields.items()} for row in self.rows]

    def hidden(self, wanted: Iterable[str] = ()) -> list[str]:
        """The keys of an item that are there only for the gate: it reads them, and they were not chosen."""
        return [name for name, found in self._fields(wanted).items() if self.chosen and found[0] not in self.chosen]

    def keys(self) -> list[str]:
        """A name of its own for each column."""
        return self.columns if self.kind == "records" else distinct([" ".join(name.split()) for name in self.columns])

    def find(self, name: str) -> list[int]:
        """The column that a name means. Records may each spell a key their own way, so they can give several."""
        if self.kind == "list":
            raise BadInput(f"there is no column '{name}': this is a plain list, where `item` is the value itself")
        keys, sought = self.keys(), plain(name)
        found = [index for index, typed in enumerate(self.columns) if plain(typed) == sought]
        found = found or [index for index, key in enumerate(keys) if plain(key) == sought]
        if not found:
            known = ", ".join(map(repr, keys[:20])) + ", ..." * (len(keys) > 20)
            hint = nearest(name, map(str.lower, keys))
            raise BadInput(f"there is no column '{name}' among {known}{hint}")
        if self.kind == "records":
            return sorted(found, key=lambda index: keys[index] != name)
        for narrowed in (found, [i for i in found if self.columns[i].strip() == name], set(found) & set(self.chosen)):
            if len(narrowed) == 1:
                return list(narrowed)
        raise BadInput(
            f"'{name}' could be column {' or '.join(map(letter, found))}; "
            f"rename one, or choose by letter, as in --col {letter(found[0])}"
        )

    def _fields(self, wanted: Iterable[str]) -> dict[str, list[int]]:
        asked = {name: self.find(name) for name in wanted}
        keys, fields = self.keys(), {}
        for index in self.chosen or range(len(keys)):
            if renamed := {name: found for name, found in asked.items() if index in found}:
                fields.update(renamed)
            elif self.chosen or self.columns[index].strip() or any(self._has(row, index) for row in self.rows):
                fields[keys[index]] = [index]
        return fields | asked

    def _has(self, row: Any, index: int) -> bool:
        return self.kind == "records" or bool(row[index])

    def _record(self, row: dict[str, Any], fields: dict[str, list[int]], wanted: list[str]) -> dict[str, Any]:
        item = {}
        for name, found in fields.items():
            values = [row[self.columns[index]] for index in found if self.columns[index] in row]
            if values or name in wanted:
                item[name] = values[0] if values else None
        return item


def _tidy(cell: str) -> str:
    return cell.strip().replace("\r\n", "\n").replace("\r", "\n")
