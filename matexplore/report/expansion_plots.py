"""The plots of a cluster expansion's report. Each draws on the axes that it is given."""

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
    reach = NINETY_PERCENT * table["held_out_sd"]
    axes.errorbar(
        table["value"],
        table["held_out"],
        reach,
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
    table = model.to_frame()
    for number, (order, rows) in enumerate(table[table["order"] > 1].groupby("order")):
        eci, sd = (rows[column] / rows["multiplicity"] for column in ("eci", "sd"))
        name = _ORDERS.get(int(rows["order"].iloc[0]), f"{order} sites")
        color = COLORS[number % len(COLORS)]
        axes.errorbar(rows["radius"], eci, sd, fmt=".", lw=0.8, color=color, label=name)
        axes.legend(frameon=False)
    axes.axhline(0, color="k", lw=0.7)
    axes.set(xlabel="cluster radius, Å", ylabel="ECI / multiplicity")


def errors(axes: Axes, curve: pd.Series, label: str, rmse: float | None) -> None:
    axes.plot(curve.index, curve, "o-", ms=4, color=COLORS[1])
    if rmse is not None:
        axes.axhline(rmse, color=COLORS[0], ls="--", label="this model, cross-validated")
        axes.legend(frameon=False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel=label, ylabel="held-out RMSE", ylim=(0, 1.15 * max(*curve, rmse or 0, 1e-300)))


def hull(axes: Axes, model: ClusterExpansion, x: Floats, heights: Floats) -> None:
    """x: (structures, components), the fitted structures' shares; heights: above their hull."""
    names = compositions.components(model.space.lattice)[0]
    values = model.fitted_to().values
    stable = heights == 0
    dimensions = np.linalg.matrix_rank(x - x[0], tol=1e-9)
    if dimensions == 2 and len(names) == 3:
        corners = np.array([[0, 0], [1, 0], [0.5, 0.75**0.5]])
        order = (-heights).argsort()  # so that the lowest of each composition is drawn last
        right, up = (x @ corners).T
        points = axes.scatter(right[order], up[order], c=heights[order], s=45, cmap="viridis")
        lowest = pd.Series(heights).groupby(list(x.round(9).T)).min()
        points.set_clim(0, lowest.max() or 1)
        axes.figure.colorbar(points, label="lowest, above the hull")
        axes.scatter(right[stable], up[stable], s=130, fc="none", ec=COLORS[0], lw=1.5)
        axes.fill(*corners.T, fill=False, lw=0.7, zorder=0)
        for name, corner in zip(names, 1.2 * corners - 0.2 * corners.mean(0), strict=True):
            axes.text(corner[0], corner[1], name, ha="center", va="center")
        axes.set(aspect="equal", xlim=(-0.15, 1.15), ylim=(-0.12, 1.02))
        axes.axis("off")
        return
    column = len(names) - 1 - int(np.ptp(x, axis=0)[::-1].argmax())
    y = values if dimensions <= 1 else heights
    order = x[stable, column].argsort()
    axes.plot(x[:, column], y, ".", color=COLORS[1], alpha=0.5, rasterized=True)
    axes.plot(x[stable, column][order], y[stable][order], "o-", color=COLORS[0])
    axes.set(
        xlabel=f"share of {names[column]}", ylabel="value" if dimensions <= 1 else "above the hull"
    )
