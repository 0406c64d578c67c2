"""A report is a title and a list of sections, made of a few kinds of block. It is one offline HTML file.

Charts are SVG with live text, so the reader's own fonts draw the Chinese.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template, pass_context
from markupsafe import Markup

from penjing import __version__
from penjing.core.folder import write_text
from penjing.core.words import Words, spoken

Point = tuple[float, float]
_COLOURS = ("#3f7d5c", "#c0392b", "#3b78b5", "#d9822b", "#8058a5", "#c9a820", "#8a948e", "#27a5a0")
_LOOK = {"font_family": "inherit", "foreground": "#66736c", "title_font_size": 12, "legend_font_size": 12}
_LOOK |= {"label_font_size": 11, "major_label_font_size": 11, "guide_stroke_color": "#e1e6e2", "stroke_width": 2}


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
    title: str = ""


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
    """The value that fills the track. By default, the largest."""

    def percent(self, value: float) -> float:
        most = self.most or max(max(bar.value, *bar.interval or (0,)) for bar in self.bars) or 1
        return round(100 * min(max(value / most, 0), 1), 2)


@dataclass
class Chart:
    """Lines, dots and columns on shared axes."""

    title: str
    x_label: str
    y_label: str
    lines: Mapping[str, Sequence[Point]] = field(default_factory=dict)
    dots: Mapping[str, Sequence[Point]] = field(default_factory=dict)
    columns: Mapping[str, Sequence[tuple[float, float, float]]] = field(default_factory=dict)
    """From, to and height. Later ones are drawn over earlier ones."""
    cuts: Mapping[str, float] = field(default_factory=dict)
    log_x: bool = False

    def svg(self, language: str) -> Markup:
        import pygal
        from pygal.style import Style

        scale = math.log10 if self.log_x else float
        style = Style(background="transparent", plot_background="transparent", colors=_COLOURS, **_LOOK)
        chart = pygal.XY(
            style=style, width=480, height=290, margin=6, js=[],
            x_title=spoken(self.x_label, language), y_title=spoken(self.y_label, language),
            legend_at_bottom=True, truncate_legend=-1, truncate_label=-1, max_scale=6, disable_xml_declaration=True,
        )  # fmt: skip
        series: list[tuple[str, Sequence[Point], dict[str, Any]]] = []
        for label, columns in self.columns.items():
            outline = [p for start, end, top in columns for p in ((start, 0), (start, top), (end, top), (end, 0))]
            series.append((label, outline, {"fill": True, "show_dots": False}))
        series += [(name, points, {"show_dots": False}) for name, points in self.lines.items()]
        series += [(name, points, {"stroke": False, "dots_size": 4}) for name, points in self.dots.items()]
        heights = [y for _, points, _ in series for _, y in points]
        dashed = {"show_dots": False, "stroke_style": {"width": 2, "dasharray": "4, 3"}}
        series += [(name, [(x, min(heights)), (x, max(heights))], dashed) for name, x in self.cuts.items()]
        for name, points, options in series:
            chart.add(spoken(name, language), [(scale(x), y) for x, y in points], **options)
        if self.log_x:
            places = [x for _, points, _ in series for x, _ in points]
            chart.x_labels = [
                {"value": scale(x), "label": f"{x:,.6g}"} for x in _round_values(min(places), max(places))
            ]
        return Markup(chart.add_xml_filter(_without_scripts).render(is_unicode=True))


def _without_scripts(svg: Any) -> Any:
    """pygal embeds its settings as a script, and a report runs none."""
    for parent in list(svg.iter()):
        for script in parent.findall("script"):
            parent.remove(script)
    return svg


def _round_values(low: float, high: float) -> list[float]:
    """The marks of a logarithmic axis."""
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    values = [lead * 10.0**power for power in powers for lead in ((1, 2, 5) if len(powers) < 5 else (1,))]
    return [value for value in values if low <= value <= high] or [low, high]


@dataclass
class Flow:
    """Where a whole went: a band from it to each part."""

    whole: str
    parts: Sequence[Bar]


Block = Text | Tiles | Table | Bars | Chart | Flow
Sections = dict[str, list[Block]]


def write_report(folder: Path, title: str, sections: Sections, name: str = "report") -> None:
    """As NAME.html in English and NAME.zh.html in Chinese, if the title is in both."""
    files = {"en": f"{name}.html"} | ({"zh": f"{name}.zh.html"} if isinstance(title, Words) else {})
    for language, file in files.items():
        page = _template().render(
            title=title, sections=sections, language=language, files=files, version=__version__, date=date.today()
        )
        write_text(folder / file, page)


@cache
def _template() -> Template:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        finalize=pass_context(lambda context, value: spoken(value, context["language"])),
    )
    environment.filters["cell"] = _cell
    return environment.get_template("page.html")


def clip(text: str | None, characters: int = 240) -> str:
    text = " ".join((text or "")[: 2 * characters].split())
    return text if len(text) <= characters else text[:characters] + "…"


def _cell(value: object) -> object:
    return "" if value is None else f"{value:,}" if type(value) in (int, float) else value
