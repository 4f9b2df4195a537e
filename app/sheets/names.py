"""Column names: when two spellings mean the same, and what to call a column whose name is missing or taken."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence


def plain(name: str) -> str:
    """The same for `Company Name`, ` company name ` and `company_name`."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold())) or name.strip()


def holds(row: Iterable[str], names: Iterable[str]) -> bool:
    return set(map(plain, names)) <= set(map(plain, row))


def letter(index: int) -> str:
    """A spreadsheet's name for a column: A for 0, AA for 26."""
    return (letter(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)


def distinct(names: Sequence[str]) -> list[str]:
    """The first of equal names keeps it, and the others become `name_2` and so on. No name becomes the letter."""
    taken, kept, last = set(names), {""}, Counter[str]()
    result = []
    for index, typed in enumerate(names):
        name = base = typed or letter(index)
        while typed in kept and name in taken:
            last[base] += 1
            name = f"{base}_{last[base] + 1}"
        kept.add(typed)
        taken.add(name)
        result.append(name)
    return result
