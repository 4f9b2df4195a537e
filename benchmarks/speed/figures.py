"""A measured figure, its target, and its line in a table."""

from dataclasses import dataclass
from statistics import median

HEADER = "| work | of | measured | range | ratio | target | | note |\n|---|---|---|---|---|---|---|---|"


@dataclass
class Figure:
    work: str
    subject: str
    samples: list[float]
    unit: str = "s"
    base: float | None = None
    """What the value is divided by."""
    base_name: str = ""
    target: float | None = None
    """The most that the ratio may be, or the value if there is no base."""
    note: str = ""
    worst: bool = False
    """The value is the largest sample, and not the median."""
    engine: str = ""
    """Set where engines are compared. These figures make the chart."""

    @property
    def value(self) -> float:
        return max(self.samples) if self.worst else median(self.samples)

    @property
    def ratio(self) -> float | None:
        return self.value / self.base if self.base else None

    @property
    def verdict(self) -> str:
        if self.target is None:
            return ""
        return "met" if (self.value if self.ratio is None else self.ratio) <= self.target else "missed"

    def line(self) -> str:
        cells = [
            self.work,
            self.subject,
            f"{number(self.value)} {self.unit}",
            f"{number(min(self.samples))} to {number(max(self.samples))}" if len(self.samples) > 1 else "",
            f"{self.ratio:.3f} x {self.base_name}" if self.base else "",
            "" if self.target is None else f"{round(self.target, 2):,g} {'x' if self.base else self.unit}",
            self.verdict,
            self.note,
        ]
        return f"| {' | '.join(cells)} |"


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
