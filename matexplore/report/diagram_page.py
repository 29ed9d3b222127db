"""One offline HTML page with a phase diagram."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from matexplore.report.backtest_plot import COLORS
from matexplore.report.pages import image, render

if TYPE_CHECKING:
    from matexplore.thermo import PhaseDiagram


def diagram_page(diagram: PhaseDiagram) -> str:
    images = {"diagram": image(plot_diagram, diagram), "isotherms": image(_isotherms, diagram)}
    tables = {
        name: getattr(diagram, name).to_dict("records")
        for name in ("boundaries", "points", "ground_states")
    }
    return render("diagram.html", diagram=diagram, images=images, **tables)


def plot_diagram(axes: Axes, diagram: PhaseDiagram) -> None:
    """Draw a `PhaseDiagram` on Matplotlib's axes."""
    table, levels = diagram.boundaries, np.unique(diagram.fields["temperature"])
    for _, rows in table.groupby(["phase_low", "phase_high"]):
        for field in _connected(rows, table["temperature"].unique()):
            _draw_field(axes, field)
    if len(open_ := table[table["kind"] == "unresolved"]):
        axes.hlines(
            open_["temperature"],
            open_["x_low"],
            open_["x_high"],
            color="0.55",
            lw=3,
            ls=(0, (1, 0.6)),
            label="unresolved",
        )
    if len(tops := diagram.points[diagram.points["kind"] == "critical point"]):
        axes.errorbar(
            tops["x"],
            tops["temperature"],
            tops["temperature_sd"],
            fmt="ko",
            ms=4,
            label="critical point",
        )
    for name, rows in diagram.fields.groupby("phase"):
        widths = (rows["x_high"] - rows["x_low"]).round(1).to_numpy()
        is_ordered = name != "disordered"
        row = rows.iloc[0 if is_ordered else -1 - int(widths[::-1].argmax())]
        place = (row["x_low"] + row["x_high"]) / 2, row["temperature"]
        axes.text(
            *place,
            str(name),
            size=7,
            ha="center",
            va="bottom" if is_ordered else "top",
            rotation=90 * is_ordered,
            parse_math=False,
        )
    if axes.get_legend_handles_labels()[0]:
        axes.legend(frameon=False, fontsize=7)
    ends = diagram.ground_states["x"]
    axes.set(
        xlabel=f"share of {diagram.species}", ylabel="temperature, K", xlim=(ends.min(), ends.max())
    )
    axes.update_datalim([(ends.min(), level) for level in levels])
    axes.autoscale_view()


def _draw_field(axes: Axes, rows: pd.DataFrame) -> None:
    """One pair of phases: dashed where the transition is continuous, and else solid.

    Across what is unresolved, the lines are dotted and nothing is shaded.
    """
    for side in "x_low", "x_high":
        axes.plot(rows[side], rows["temperature"], ":", color="0.55", lw=1)
    rows = rows.copy()
    rows.loc[rows["kind"] == "unresolved", ["x_low", "x_high"]] = np.nan
    t, is_tie = rows["temperature"], rows["kind"] == "first order"
    blue: dict[str, Any] = {"color": COLORS[1]}
    axes.fill_betweenx(t, rows["x_low"], rows["x_high"], alpha=0.15, lw=0, **blue)
    axes.hlines(t, rows["x_low"], rows["x_high"], lw=0.4, alpha=0.5, **blue)
    is_apart = is_tie.rolling(3, min_periods=1, center=True).max() > 0
    for side, is_own in ("x_low", t.notna()), ("x_high", is_apart):
        x, spread = rows[side], rows[f"{side}_eci_sd"]
        ends = (x - spread)[is_tie], (x + spread)[is_tie]
        axes.hlines(t[is_tie], *ends, color=COLORS[0], lw=2.5, alpha=0.4)
        axes.errorbar(x, t, xerr=rows[f"{side}_sd"], fmt=".", lw=1, ms=3, **blue)
        axes.plot(
            x.where(is_own), t, "--", x.where(rows["kind"] != "continuous"), t, "-", lw=1, **blue
        )


def _connected(rows: pd.DataFrame, levels: np.ndarray) -> list[pd.DataFrame]:
    """The rows of one pair of phases, as lines.

    A row joins the nearest line that ends at the next of the `levels` below it, so that nothing is
    drawn across a temperature at which the two phases do not meet.
    """
    runs: list[list[int]] = []
    middles, heights = (rows["x_low"] + rows["x_high"]) / 2, rows["temperature"]
    for row in rows.index:
        previous = levels[levels < heights[row]].max(initial=0)
        below = [run for run in runs if heights[run[-1]] == previous]
        nearest = min(below, key=lambda run: abs(middles[run[-1]] - middles[row]), default=None)
        if nearest and abs(middles[nearest[-1]] - middles[row]) < 0.15:
            nearest.append(row)
        else:
            runs.append([row])
    return [rows.loc[run] for run in runs]


def _isotherms(axes: Axes, diagram: PhaseDiagram) -> None:
    table, has_voltage = diagram.isotherms, "voltage" in diagram.isotherms
    across, up = table.columns[-2:]
    levels = table["temperature"].unique()
    for level in levels[:: max(len(levels) // 5, 1)]:
        own = table[table["temperature"] == level]
        axes.plot(own[across], own[up], lw=1, label=f"{level:g} K")
        axes.legend(frameon=False, fontsize=7)
    axes.set(
        xlabel=f"share of {across if has_voltage else diagram.species}",
        ylabel="voltage, V" if has_voltage else "chemical potential",
    )
