"""Time the commands, the Python API, MCP and the console on small and large inputs: python -m benchmarks.interfaces"""

import argparse
import os
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path

from loguru import logger

from benchmarks.interfaces import agent, console, reading
from benchmarks.interfaces.cases import CASES, prepared
from benchmarks.interfaces.timing import MEMORY, Rows
from benchmarks.speed.place import WORK

PARTS = {"commands": reading.commands, "python": reading.api, "mcp": agent.runs, "console": console.console}
QUESTS = {"20 items": 20, "10,000 items": 10_000}


def table(part: str, columns: Mapping[str, Rows]) -> str:
    """Each figure stands with its ratio to the first of its row."""
    rows: dict[str, dict[str, float]] = defaultdict(dict)
    for column, figures in columns.items():
        for name, value in figures:
            rows[name][column] = value
    lines = [[part, *columns], ["---"] * (1 + len(columns))]
    for name, row in rows.items():
        scale, (first, base) = 1 if name == MEMORY else 1000, next(iter(row.items()))
        cells = {
            key: f"{it * scale:,.{int(it * scale < 10)}f}"
            + f" ({it / base:,.{int(it / base < 10)}f}x)" * (key != first)
            for key, it in row.items()
        }
        lines.append([name + ", MB" * (name == MEMORY), *(cells.get(column, "") for column in columns)])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def main() -> None:
    parser, names = argparse.ArgumentParser(description=__doc__), [case.name for case in CASES]
    parser.add_argument("--home", type=Path, metavar="DIR", help="keep the prepared homes here, and use those it has")
    parser.add_argument("--parts", nargs="+", choices=[*PARTS, "quests"], default=[*PARTS, "quests"])
    parser.add_argument("--cases", nargs="+", choices=names, default=names)
    options = parser.parse_args()
    if "console" in options.parts and not shutil.which("chromium"):
        parser.error("the console's part needs chromium on PATH")
    logger.remove()
    WORK.mkdir(parents=True, exist_ok=True)
    with nullcontext(options.home) if options.home else tempfile.TemporaryDirectory(dir=WORK) as root:
        places = {case: prepared(case, Path(root).resolve()) for case in CASES if case.name in options.cases}
        print(f"{os.cpu_count()} cores. In ms, with the ratio to the first column.\n")
        began = time.perf_counter()
        for part in options.parts:
            if part in PARTS:
                columns = {case.name: PARTS[part](case, place) for case, place in places.items()}
            else:
                columns = {name: agent.quests(items) for name, items in QUESTS.items()}
            print(table(part, columns), flush=True)
        print(f"Timing took {time.perf_counter() - began:.0f} s.")


if __name__ == "__main__":
    main()
