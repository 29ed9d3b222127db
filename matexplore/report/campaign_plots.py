"""The pictures of a campaign's report. No user's text is drawn, so none is read as TeX."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from matexplore.report.curves import COLORS

Array = NDArray[np.float64]


def progress(axes: Axes, found: Array, random: Array, label: str) -> None:
    """found, random: (trials,)"""
    trials = np.arange(1, len(found) + 1)
    axes.plot(trials, random, "k.--" if len(found) < 3 else "k--", label="random search")
    axes.plot(trials, found, ".-", color=COLORS[0], drawstyle="steps-post", label="this campaign")
    axes.set(xlabel="measurement", ylabel=label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend(frameon=False)


def pool_map(axes: Axes, pool: Array, measured: Array, values: Array, suggested: Array) -> None:
    """pool, measured, suggested: (any, 2); values: (len(measured),)"""
    axes.plot(*pool.T, ".", color="0.78", markersize=3 if len(pool) > 500 else 7, zorder=0)
    if len(measured):
        x, y = measured.T
        dots = axes.scatter(x, y, c=values, s=22, edgecolors="k", lw=0.3, label="measured")
        axes.figure.colorbar(dots, label="measured value")
    axes.plot(*suggested.T, "*", color=COLORS[0], mec="k", mew=0.5, ms=12, label="suggested")
    # A few far-off candidates would squeeze all the others into a corner.
    shown = np.vstack([np.quantile(pool, [0.002, 0.998], axis=0), measured, suggested])
    margin = 0.06 * np.ptp(shown, axis=0) + 1e-3
    (left, bottom), (right, top) = shown.min(0) - margin, shown.max(0) + margin
    axes.set(xlim=(left, right), ylim=(bottom, top), xlabel="component 1", ylabel="component 2")
    axes.legend(frameon=False)


def parity(axes: Axes, values: Array, held_out: Array, reach: Array) -> None:
    """Each is (n,)."""
    axes.errorbar(values, held_out, reach, fmt=".", color=COLORS[1], ecolor="0.8", elinewidth=0.8)
    axes.axline((values[0], values[0]), slope=1, color="k", lw=0.8)
    axes.set(xlabel="measured", ylabel="predicted from the others")
