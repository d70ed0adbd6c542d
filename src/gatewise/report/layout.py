"""The parts of a page, and their way into one HTML file in which the user's text stays text."""

import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from io import StringIO
from typing import Literal, NamedTuple

import jinja2
import matplotlib.style
from markupsafe import Markup
from matplotlib.figure import Figure

from gatewise.report.plots import SIZE

Mood = Literal["good", "open", "bad"]


class Plot(NamedTuple):
    """`draw` takes the axes as `ax`."""

    draw: Callable[..., object]
    caption: str


class Table(NamedTuple):
    """Columns from `n_texts` on hold numbers. Rows at the positions in `marked` stand out."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    n_texts: int = 1
    marked: Sequence[int] = ()


class Section(NamedTuple):
    title: str
    paragraphs: Sequence[str] = ()
    plots: Sequence[Plot] = ()
    tables: Sequence[Table] = ()


@dataclass(frozen=True)
class Page:
    """A report. `verdict` says whether the test rows bear out the `guarantee`."""

    title: str
    guarantee: str
    verdict: str
    mood: Mood
    headline: dict[str, str]
    sections: Sequence[Section]
    about: dict[str, str]

    def html(self) -> str:
        """Return the whole page. It has no script, and asks for no other file."""
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("gatewise.report", "."),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        return environment.get_template("page.html").render(page=self, svg=_svg)


def _svg(plot: Plot) -> Markup:
    """Draw a plot as an element of the page. matplotlib escapes the text in it."""
    text = StringIO()
    style = {"svg.fonttype": "none", "svg.hashsalt": plot.caption}
    with matplotlib.style.context(["default", style]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser sets the text
        figure = Figure(SIZE, layout="constrained")
        plot.draw(ax=figure.subplots())
        figure.savefig(text, format="svg", metadata={"Date": None})
    drawing = re.sub(r'<g id="[^"]*"', "<g", text.getvalue().partition("</metadata>")[2])
    opening = Markup('<svg viewBox="0 0 {:g} {:g}" role="img" aria-label="{}">')
    return opening.format(72 * SIZE[0], 72 * SIZE[1], plot.caption) + Markup(drawing)
