"""Measure replan's speed, alone and beside its peers: `make bench ARGS="chain --repeats 1"`."""

import argparse
import sys
import time
from pathlib import Path

from benchmarks.speed import commands, peers, report, scale
from benchmarks.speed.figures import HEADER, Figure
from benchmarks.speed.graphs import SHAPES, WrongRun
from benchmarks.speed.place import ROOT, WORK

ROWS = {
    "chain": peers.chain,
    "fan-out": peers.fan_out,
    "traces": peers.traces,
    "shells": scale.shells,
    "scale": scale.scale,
    "bridge": scale.bridge,
    "siblings": scale.siblings,
    "start": commands.start,
    "reading": commands.reading,
    "resume": commands.resume,
}


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help=f"{', '.join(ROWS)}; all of them by default")
    add("--size", type=int, help="nodes; where a row compares two sizes, the larger")
    add("--repeats", type=int, default=3)
    add("--engines", nargs="+", metavar="ENGINE[:WAY]", help="replan, langgraph, dbos, temporal")
    add(
        "--graphs", nargs="+", help="of one row. traces: file names; scale: chain, fan-out, layers; resume: small, busy"
    )
    add("--traces", type=Path, default=ROOT.parent / "shared" / "traces", metavar="DIR", help="the recorded graphs")
    add("--path", type=float, default=10, metavar="SECONDS", help="the critical path that traces are scaled to")
    add("--settle", type=float, default=0, metavar="SECONDS", help="a pause between each engine's start and its trial")
    add("--reuse", action="store_true", help="`reading` reads the run that it made last time")
    add("--out", type=Path, default=WORK / "results.json", metavar="FILE")
    add("--redraw", type=Path, nargs="+", metavar="FILE", help="measure nothing; put these results in the docs")
    options = parser.parse_args(arguments)
    if not options.rows and not options.redraw:
        options.rows = [row for row in ROWS if row != "traces" or options.traces.is_dir()]
        if "traces" not in options.rows:
            print(f"traces is left out: {options.traces} is not there; see --traces", file=sys.stderr)
    recorded = [file.stem for file in options.traces.glob("*.json")]
    graphs = {"traces": recorded, "scale": SHAPES, "resume": ("small", "busy")}
    asked = [("row", row, ROWS) for row in options.rows]
    asked += [("engine", name.partition(":")[0], peers.WAYS["any"]) for name in options.engines or ()]
    for row in graphs.keys() & set(options.rows):
        names = options.graphs or (peers.NF_CORE if row == "traces" else ())
        asked += [(f"graph for {row}", name, graphs[row]) for name in names]
    for kind, name, known in asked:
        if name not in known:
            parser.error(f"there is no {kind} '{name}'; there is {', '.join(known) or 'none; see --traces'}")
    if options.repeats < 1 or options.path <= 0 or (options.size is not None and options.size < 30):
        parser.error("--repeats and --path must be positive, and --size at least 30")
    return options


def main() -> int:
    options = parse(sys.argv[1:])
    if options.redraw:
        report.redraw(options.redraw, ROOT / "docs" / "benchmarks.md")
        return 0
    figures: list[Figure] = []
    machine, wrong, took = report.machine(), [], []
    print(f"{machine}\n\n{HEADER}", flush=True)
    for row in options.rows:
        start = time.perf_counter()
        try:
            for figure in ROWS[row](options):
                figures.append(figure)
                print(figure.line(), flush=True)
                report.save(options.out, machine, figures)
        except WrongRun as error:
            wrong.append(row)
            print(f"{row} went wrong: {error}", file=sys.stderr)
        took.append(f"{row} {time.perf_counter() - start:.0f} s")
    verdicts = [figure.verdict for figure in figures]
    print(f"\n{verdicts.count('met')} met, {verdicts.count('missed')} missed, {len(wrong)} rows went wrong.")
    print(f"Took: {', '.join(took)}.")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
