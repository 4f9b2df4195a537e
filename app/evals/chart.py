"""The Pareto chart, as SVG: each strategy's accepted rate against its tokens per accepted task."""

from math import ceil, floor, log10
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from replan.evals.report import Report, points_of
from replan.evals.text import heading
from replan.views.words import one_line

_WIDTH, _HEIGHT = 720, 440
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 690, 72, 384
_LINE, _LETTER = 15, 7.5
# It has its own background, since a page's theme need not be the system's.
_STYLE = """
svg { --paper: #fff; --ink: #1f2328; --soft: #59636e; --grid: #e3e6ea; --front: #0969da; font: 13px sans-serif }
@media (prefers-color-scheme: dark) {
  svg { --paper: #14181e; --ink: #e6edf3; --soft: #9ba5b0; --grid: #2b323b; --front: #58a6ff }
}
rect { fill: var(--paper) } text { fill: var(--soft) } .grid { stroke: var(--grid) }
.title { fill: var(--ink); font-size: 16px; font-weight: 600 }
.name { fill: var(--ink); stroke: var(--paper); stroke-width: 4px; paint-order: stroke }
.interval { stroke: var(--soft); opacity: .5 }
polyline { fill: none; stroke: var(--front); stroke-width: 2px; stroke-dasharray: 5 4 }
circle { fill: var(--paper); stroke: var(--soft); stroke-width: 2px }
.front { fill: var(--front); stroke: var(--front) }
"""


def chart(report: Report) -> str:
    points = points_of(report.strategies)
    results = [each for each in report.strategies if each.strategy in points]
    dearest = max((cost for cost, _ in points.values()), default=0)
    widest = max((each.tokens_per_accepted.high or 0 for each in results), default=0)
    ticks = _ticks(max(5, 1.2 * dearest, min(widest, 3 * dearest)))

    def x(tokens: float | None) -> float:
        """An interval that runs off the scale ends at its edge."""
        return _RIGHT if tokens is None else min(_RIGHT, _LEFT + (_RIGHT - _LEFT) * tokens / ticks[-1])

    def y(rate: float | None) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * (rate or 0)

    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img")
    svg.attrib |= {"width": str(_WIDTH), "height": str(_HEIGHT)}
    title = "Accepted rate against cost"
    _add(svg, "title", title)
    _add(svg, "style", _STYLE)
    _add(svg, "rect", width=_WIDTH, height=_HEIGHT)
    _add(svg, "text", title, "title", x=_LEFT, y=28)
    _add(svg, "text", f"{heading(report)}. Filled: the Pareto front. Bars: 95% intervals.", x=_LEFT, y=50)
    for rate in (0, 0.25, 0.5, 0.75, 1):
        _add(svg, "line", None, "grid", x1=_LEFT, x2=_RIGHT, y1=y(rate), y2=y(rate))
        _add(svg, "text", f"{rate:.0%}", x=_LEFT - 8, y=y(rate) + 4, text_anchor="end")
    for tick in ticks:
        _add(svg, "line", None, "grid", x1=x(tick), x2=x(tick), y1=_TOP, y2=_BOTTOM)
        _add(svg, "text", f"{tick:,}", x=x(tick), y=_BOTTOM + 20, text_anchor="middle")
    _add(svg, "text", "tokens per accepted task", x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 12, text_anchor="middle")
    if absent := [each.strategy for each in report.strategies if each.strategy not in points]:
        _add(svg, "text", one_line(f"None accepted: {', '.join(absent)}"), x=_LEFT + 8, y=_BOTTOM - 8)
    at = {name: (x(cost), y(rate)) for name, (cost, rate) in points.items()}
    for each in results:
        (across, up), cost, share = at[each.strategy], each.tokens_per_accepted, each.accepted_rate
        _add(svg, "line", None, "interval", x1=x(cost.low), x2=x(cost.high), y1=up, y2=up)
        _add(svg, "line", None, "interval", x1=across, x2=across, y1=y(share.low), y2=y(share.high))
    _add(svg, "polyline", points=" ".join("{:.1f},{:.1f}".format(*at[name]) for name in report.pareto))
    for name in sorted(at, key=report.pareto.__contains__):
        _add(svg, "circle", None, "front" * (name in report.pareto), cx=at[name][0], cy=at[name][1], r=5)
    _label(svg, at)
    indent(svg)
    return tostring(svg, encoding="unicode") + "\n"


def _ticks(most: float) -> list[int]:
    unit = 10 ** floor(log10(most / 5))
    step: int = next(unit * times for times in (1, 2, 5, 10) if most <= 6 * unit * times)
    return [step * turn for turn in range(ceil(most / step) + 1)]


def _label(svg: Element, at: dict[str, tuple[float, float]]) -> None:
    """Below and to the right of its point, where the front never runs, on the first line that is free."""
    taken: list[tuple[float, float, float]] = []
    for name, (across, up) in sorted(at.items(), key=lambda each: each[1][1]):
        width = _LETTER * len(name)
        left, line = min(across + 8, _WIDTH - width), up + 17
        while any(abs(line - other) < _LINE and left < end and start < left + width for start, end, other in taken):
            line += _LINE
        taken.append((left, left + width, line))
        _add(svg, "text", one_line(name), "name", x=left, y=line)


def _add(svg: Element, tag: str, text: str | None = None, kind: str = "", **attributes: float | str) -> None:
    written = {key.replace("_", "-"): it if isinstance(it, str) else f"{it:.5g}" for key, it in attributes.items()}
    SubElement(svg, tag, written | ({"class": kind} if kind else {})).text = text
