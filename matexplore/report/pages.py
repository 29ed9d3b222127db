"""Offline HTML pages: one file, with its pictures inside, and every value escaped."""

import base64
import io
import warnings
from collections.abc import Callable

import jinja2
from matplotlib.figure import Figure

from matexplore.outputs import Kind

PAGE = Kind("a report", suffixes=(".html", ".htm"))


def render(template: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("matexplore.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.get_template(template).render(**values)


def image(
    draw: Callable[..., None], *arguments: object, size: tuple[float, float] = (5, 3.7)
) -> str:
    """Call `draw(axes, *arguments)`, and return the picture as a data URL."""
    figure = Figure(figsize=size, layout="constrained")
    content = io.BytesIO()
    draw(figure.subplots(), *arguments)
    with warnings.catch_warnings():
        # A user's name may be in a script that the font lacks. The page has it as text too.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(content, format="png", dpi=150)
    return "data:image/png;base64," + base64.b64encode(content.getvalue()).decode()
