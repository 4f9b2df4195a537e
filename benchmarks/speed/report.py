"""Results as JSON, and the table and the chart that are drawn from them."""

import json
import os
import platform
import re
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from benchmarks.speed.figures import HEADER, Figure, number

MARKS = ("<!-- figures -->", "<!-- end of figures -->")
_PACKAGES = ("replan", "langgraph", "dbos", "temporalio")


def machine() -> str:
    packages = ", ".join(f"{name} {version(name)}" for name in _PACKAGES)
    return f"{os.cpu_count()} cores, {platform.system()}, Python {platform.python_version()}; {packages}"


def save(file: Path, setting: str, figures: list[Figure]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps({"machine": setting, "figures": [asdict(each) for each in figures]}, indent=1) + "\n")


def load(files: list[Path]) -> tuple[str, list[Figure]]:
    """Where two files have measured the same work, the later one stands."""
    settings, works = {}, {}
    for file in files:
        results = json.loads(file.read_text())
        settings[results["machine"]] = None
        works |= _by_work([Figure(**each) for each in results["figures"]])
    return ". ".join(settings), [figure for figures in works.values() for figure in figures]


def _by_work(figures: list[Figure]) -> dict[str, list[Figure]]:
    return {each.work: [figure for figure in figures if figure.work == each.work] for each in figures}


def redraw(files: list[Path], page: Path) -> None:
    """Replace what stands between the page's marks."""
    setting, figures = load(files)
    before, _, after = re.split("|".join(MARKS), page.read_text())
    parts = [f"Measured on {setting}.", "\n".join([HEADER, *(figure.line() for figure in figures)])]
    if compared := [figure for figure in figures if figure.engine]:
        chart(compared, page.parent / "images" / "speed.svg")
        parts.insert(1, "![The time that each engine takes on each graph](images/speed.svg)")
    page.write_text(before + "\n\n".join([MARKS[0], *parts, MARKS[1]]) + after)


def chart(figures: list[Figure], file: Path) -> None:
    """A panel for each graph, with each of replan's ways and each peer's fastest."""
    from matplotlib import pyplot

    pyplot.rcParams |= {"svg.hashsalt": "replan", "font.size": 9}
    works = _by_work(figures)
    rows = (len(works) + 1) // 2
    canvas, panels = pyplot.subplots(rows, 2, figsize=(9, 1.9 * rows + 0.3), layout="constrained", squeeze=False)
    for panel in panels.flat[len(works) :]:
        panel.remove()
    for panel, (work, found) in zip(panels.flat, works.items(), strict=False):
        best = {each.engine: min(f.value for f in found if f.engine == each.engine) for each in found}
        shown = [each for each in found if each.engine == "replan" or each.value == best[each.engine]]
        colours = ["#1f6feb" if each.engine == "replan" else "#afb8c1" for each in shown]
        bars = panel.barh([each.subject for each in shown], [each.value for each in shown], color=colours)
        panel.bar_label(bars, [f"{number(each.value)} s" for each in shown], padding=3)
        if shown[0].base_name == "the critical path":
            panel.axvline(shown[0].base, color="#24292f", linewidth=0.8, linestyle=":")
        panel.set_title(work, loc="left", fontweight="bold")
        panel.set_xticks([])
        panel.tick_params(length=0)
        panel.margins(x=0.18)
        panel.invert_yaxis()
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    canvas.supxlabel("From submission to result; shorter is better. A dotted line is the critical path.", fontsize=9)
    file.parent.mkdir(exist_ok=True)
    canvas.savefig(file, metadata={"Date": None})
