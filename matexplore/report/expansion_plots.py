"""The plots of a cluster expansion's report. Each draws on the axes that it is given."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from matexplore.expansion import ClusterExpansion
from matexplore.expansion.lattice import compositions
from matexplore.expansion.lattice.parent import Floats
from matexplore.expansion.training import NINETY_PERCENT
from matexplore.report.backtest_plot import COLORS

_ORDERS = {2: "pairs", 3: "triplets", 4: "quadruplets"}


def parity(axes: Axes, table: pd.DataFrame) -> None:
    """Draw each computed value against its held-out prediction, with its 90% interval."""
    half_width = NINETY_PERCENT * table["held_out_sd"]
    axes.errorbar(
        table["value"],
        table["held_out"],
        yerr=half_width,
        fmt=".",
        color=COLORS[1],
        alpha=0.5,
        lw=0.6,
        rasterized=True,
    )
    middle = float(table["value"].mean())
    axes.axline((middle, middle), slope=1, color="k", lw=0.7)
    axes.locator_params(nbins=5)
    axes.set(xlabel="computed", ylabel="predicted when held out")


def ecis(axes: Axes, model: ClusterExpansion) -> None:
    """Draw each ECI per cluster against the cluster's radius, with a colour for each order."""
    table = model.to_frame()
    for number, (order, rows) in enumerate(table[table["order"] > 1].groupby("order")):
        eci, sd = (rows[column] / rows["multiplicity"] for column in ("eci", "sd"))
        name = _ORDERS.get(int(rows["order"].iloc[0]), f"{order} sites")
        color = COLORS[number % len(COLORS)]
        axes.errorbar(rows["radius"], eci, yerr=sd, fmt=".", lw=0.8, color=color, label=name)
        axes.legend(frameon=False)
    axes.axhline(0, color="k", lw=0.7)
    axes.set(xlabel="cluster radius, Å", ylabel="ECI / multiplicity")


def errors(axes: Axes, curve: pd.Series, label: str, rmse: float | None) -> None:
    """Draw a curve of held-out errors, with the model's own `rmse` as a dashed line."""
    axes.plot(curve.index, curve, "o-", ms=4, color=COLORS[1])
    if rmse is not None:
        axes.axhline(rmse, color=COLORS[0], ls="--", label="this model, cross-validated")
        axes.legend(frameon=False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    highest = max(*curve, rmse or 0, 1e-300)  # an axis cannot end where it begins
    axes.set(xlabel=label, ylabel="held-out RMSE", ylim=(0, 1.15 * highest))


def hull(axes: Axes, model: ClusterExpansion, x: Floats, heights: Floats) -> None:
    """Draw the fitted structures by composition, with those on their convex hull marked.

    x: (structures, components) are their shares, and `heights` are above the hull.
    """
    names = compositions.components(model.space.lattice)[0]
    dimensions = np.linalg.matrix_rank(x - x[0], tol=1e-9)
    if dimensions == 2 and len(names) == 3:
        _hull_on_triangle(axes, names, x, heights)
        return
    # Across goes the share that varies most; of equals, the last.
    column = len(names) - 1 - int(np.ptp(x, axis=0)[::-1].argmax())
    share = x[:, column]
    y = model.fitted_to().values if dimensions <= 1 else heights
    is_stable = heights == 0
    order = share[is_stable].argsort()
    axes.plot(share, y, ".", color=COLORS[1], alpha=0.5, rasterized=True)
    axes.plot(share[is_stable][order], y[is_stable][order], "o-", color=COLORS[0])
    axes.set(
        xlabel=f"share of {names[column]}", ylabel="value" if dimensions <= 1 else "above the hull"
    )


def _hull_on_triangle(axes: Axes, names: Sequence[str], x: Floats, heights: Floats) -> None:
    corners = np.array([[0, 0], [1, 0], [0.5, 0.75**0.5]])
    is_stable = heights == 0
    order = (-heights).argsort()  # so that the lowest of each composition is drawn last
    right, up = (x @ corners).T
    points = axes.scatter(right[order], up[order], c=heights[order], s=45, cmap="viridis")
    lowest_by_composition = pd.Series(heights).groupby(list(x.round(9).T)).min()
    points.set_clim(0, lowest_by_composition.max() or 1)
    axes.figure.colorbar(points, label="lowest, above the hull")
    axes.scatter(right[is_stable], up[is_stable], s=130, fc="none", ec=COLORS[0], lw=1.5)
    axes.fill(*corners.T, fill=False, lw=0.7, zorder=0)
    outside_corners = 1.2 * corners - 0.2 * corners.mean(0)
    for name, (across, above) in zip(names, outside_corners, strict=True):
        axes.text(across, above, name, ha="center", va="center")
    axes.set(aspect="equal", xlim=(-0.15, 1.15), ylim=(-0.12, 1.02))
    axes.axis("off")
