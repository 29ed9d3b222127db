"""One offline HTML page with a phase diagram."""

from __future__ import annotations

from typing import TYPE_CHECKING

from matplotlib.axes import Axes

from matexplore.errors import InputError
from matexplore.report.binary_plot import plot_binary, plot_isotherms
from matexplore.report.pages import image, render
from matexplore.report.ternary_plot import plot_section

if TYPE_CHECKING:
    from matexplore.thermo import PhaseDiagram

_SIZE = (6.4, 4.8)  # in inches: room for the names of the fields


def diagram_page(diagram: PhaseDiagram) -> str:
    boundaries = diagram.boundaries
    is_beyond = boundaries["beyond_fit"]
    boundaries = boundaries.assign(beyond_fit=is_beyond.map({True: "yes", False: None}))
    if diagram.is_ternary:
        temperatures = diagram.fields["temperature"].unique()
        pictures = [
            image(plot_section, diagram, temperature, size=_SIZE) for temperature in temperatures
        ]
        boundaries = boundaries.loc[:, ~boundaries.columns.str.endswith("_sd")]
    else:
        pictures = [image(plot_binary, diagram, size=_SIZE)]
    tables = {
        "boundaries": boundaries,
        "points": diagram.points,
        "ground_states": diagram.ground_states,
    }
    rows = {
        name: table.dropna(axis=1, how="all").to_dict("records") for name, table in tables.items()
    }
    isotherms = None if diagram.is_ternary else image(plot_isotherms, diagram)
    return render("diagram.html", diagram=diagram, pictures=pictures, isotherms=isotherms, **rows)


def plot_diagram(axes: Axes, diagram: PhaseDiagram, temperature: float | None = None) -> None:
    """Draw a `PhaseDiagram` on Matplotlib's axes.

    For a ternary, that is its section at `temperature`, or else at the lowest that it has.
    """
    if not diagram.is_ternary:
        return plot_binary(axes, diagram)
    known = diagram.fields["temperature"].unique().tolist()
    if temperature is not None and temperature not in known:
        listed = ", ".join(f"{section:g}" for section in known)
        raise InputError(f"there is no section at {temperature:g} K, only at {listed} K")
    return plot_section(axes, diagram, temperature or min(known))
