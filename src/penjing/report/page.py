"""A report is a title and a list of sections, made of a few kinds of block. It is one offline HTML file.

Charts are SVG with live text, so the reader's own fonts draw the Chinese.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from penjing import __version__
from penjing.core.folder import write_text

Point = tuple[float, float]


@dataclass
class Text:
    text: str
    warning: bool = False


@dataclass
class Tiles:
    figures: Sequence[tuple[str, str]]
    """A value and what it is."""


@dataclass
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    folded: str = ""
    """If given, the table opens under this label."""


@dataclass
class Bar:
    label: str
    value: float
    note: str
    interval: tuple[float, float] | None = None
    mark: float | None = None
    tone: str = ""


@dataclass
class Bars:
    bars: Sequence[Bar]
    title: str = ""
    most: float | None = None

    def percent(self, value: float) -> float:
        most = self.most or max(max(bar.value, *bar.interval or (0,)) for bar in self.bars) or 1
        return round(100 * min(max(value / most, 0), 1), 2)


@dataclass
class Axis:
    label: str
    low: float
    high: float
    log: bool = False

    def share(self, value: float) -> float:
        low, high, value = (math.log(max(x, 1e-12)) if self.log else x for x in (self.low, self.high, value))
        return (value - low) / (high - low) if high > low else 0.5

    def ticks(self) -> list[tuple[float, str]]:
        """Round values, as their place along the axis and their text."""
        if self.log and self.high > 4 * self.low > 0:
            powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
            values = [lead * 10.0**power for power in powers for lead in ((1, 2, 5) if len(powers) < 5 else (1,))]
        else:
            rough = (self.high - self.low) / 5 or 1
            step = next(s for lead in (1, 2, 5, 10) if (s := lead * 10.0 ** math.floor(math.log10(rough))) >= rough)
            values = [step * n for n in range(math.floor(self.low / step), math.ceil(self.high / step) + 1)]
        inside = [value for value in values if self.low <= value <= self.high]
        return [(self.share(value), f"{value:,.6g}" if abs(value) < 1e6 else f"{value:.1e}") for value in inside]


@dataclass
class Chart:
    """Lines, dots and columns on shared axes."""

    title: str
    x_label: str
    y_label: str
    lines: Mapping[str, Sequence[Point]] = field(default_factory=dict)
    dots: Mapping[str, Sequence[Point]] = field(default_factory=dict)
    columns: Sequence[tuple[float, float, float]] = ()
    """From, to and height."""
    cuts: Mapping[str, float] = field(default_factory=dict)
    log_x: bool = False

    def axes(self) -> tuple[Axis, Axis]:
        points = [point for series in (*self.lines.values(), *self.dots.values()) for point in series]
        points += [corner for start, end, height in self.columns for corner in ((start, 0), (end, height))]
        xs, ys = [x for x, _ in points] + list(self.cuts.values()), [y for _, y in points]
        margin = (max(ys) - min(ys)) * 0.05
        y = Axis(self.y_label, min(ys) - (0 if self.columns else margin), max(ys) + margin)
        return Axis(self.x_label, min(xs), max(xs), self.log_x), y


@dataclass
class Flow:
    """Where a whole went: a band from it to each part."""

    whole: str
    parts: Sequence[Bar]


Block = Text | Tiles | Table | Bars | Chart | Flow
Sections = dict[str, list[Block]]


def write_report(folder: Path, title: str, sections: Sections) -> None:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters["cell"] = _cell
    page = environment.get_template("page.html").render(title=title, sections=sections, version=__version__)
    write_text(folder / "report.html", page)


def clip(text: str | None, characters: int = 240) -> str:
    text = " ".join((text or "")[: 2 * characters].split())
    return text if len(text) <= characters else text[:characters] + "…"


def _cell(value: object) -> str:
    return "" if value is None else f"{value:,}" if type(value) in (int, float) else str(value)
