"""Figures and tables into one HTML file that needs nothing else."""

import io
import unicodedata
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure

from lit_gnn.saving.files import write_text

STYLE: Any = {
    "svg.fonttype": "none",  # the browser draws the text, so any script works
    "svg.hashsalt": "lit-gnn",
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "figure.figsize": (4.8, 3.6),
    "figure.subplot.left": 0.17,
    "figure.subplot.right": 0.96,
    "figure.subplot.bottom": 0.14,
    "figure.subplot.top": 0.95,
}


@dataclass
class Plot:
    title: str
    caption: str
    svg: Markup


@dataclass
class PageTable:
    title: str
    caption: str
    columns: list[str]
    rows: list[list[Any]]

    @staticmethod
    def of(title: str, caption: str, columns: dict[str, list[Any]]) -> "PageTable":
        return PageTable(title, caption, list(columns), [list(row) for row in zip(*columns.values(), strict=True)])


def shorten(name: str, room: int = 16) -> str:
    """A name for a plot, with its middle cut out if need be. A Chinese character takes two places."""
    name = " ".join(name.split())
    shown, kept = name, min(len(name), room)
    while sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in shown) > room:
        kept -= 1
        shown = f"{name[: kept - kept // 2]}…{name[len(name) - kept // 2 :]}"
    return shown


def draw(title: str, paint: Callable[[Any], str]) -> Plot:
    """`paint` fills a matplotlib Axes and returns the caption."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure, text = Figure(), io.StringIO()
        caption = paint(figure.add_subplot())
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = text.getvalue()
    return Plot(title, caption, Markup(svg[svg.index("<svg") :]))  # matplotlib has escaped the text in it


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.4f}" if value == 0 or 1e-4 <= abs(value) < 1e9 else f"{value:.2e}"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def write_page(path: Path, template: str, **content: Any) -> None:
    loader = jinja2.PackageLoader("lit_gnn.reports", "")
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    pages.filters["cell"] = _cell
    write_text(path, pages.get_template(template).render(content))
