"""The pictures of a campaign's report."""

import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from matexplore.report.backtest_plot import COLORS, log_axis
from matexplore.report.campaign_verdict import Skill
from matexplore.search.models.scales import spans_decades

Array = NDArray[np.float64]

_LONGEST_LABEL = 50  # characters, which fit along an axis


def _label(axes: Axes, across: str, up: str) -> None:
    """They may hold a user's names, which are not to be read as TeX."""
    axes.set_xlabel(_shortened(across), parse_math=False)
    axes.set_ylabel(_shortened(up), parse_math=False)


def _shortened(text: str) -> str:
    return textwrap.fill(text, width=_LONGEST_LABEL, max_lines=1, placeholder="…")


def progress(axes: Axes, found: Array, random: Array | None, label: str, is_log: bool) -> None:
    """found, random: (trials,)"""
    trials = np.arange(1, len(found) + 1)
    if random is not None:
        axes.plot(trials, random, "k.--" if len(found) < 3 else "k--", label="random search")
    axes.plot(trials, found, ".-", color=COLORS[0], drawstyle="steps-post", label="this campaign")
    _label(axes, across="measurement", up=label)
    if is_log and random is not None:
        axes.set_yscale(**log_axis(found, random))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend(frameon=False)


def front(
    axes: Axes, measured: Array, members: Array, are_log: list[bool], names: list[str]
) -> None:
    """measured, members: (any, 2), the values of the first two goals."""
    axes.plot(*measured.T, ".", color="0.6", label="measured")
    axes.plot(*members.T, "o", color=COLORS[0], label="Pareto front")
    _label(axes, across=names[0], up=names[1])
    for set_scale, values, is_log in zip(
        (axes.set_xscale, axes.set_yscale), measured.T, are_log, strict=True
    ):
        if is_log:
            set_scale(**log_axis(values))
    axes.legend(frameon=False)


def pool_map(
    axes: Axes,
    pool: Array,
    measured: Array,
    values: Array,
    suggested: Array,
    is_log: bool,
    name: str,
) -> None:
    """pool, measured, suggested: (any, 2); values: (len(measured),)"""
    axes.plot(*pool.T, ".", color="0.78", markersize=3 if len(pool) > 500 else 7, zorder=0)
    if len(measured):
        x, y = measured.T
        norm = None
        if is_log and values.any():  # a zero gets the colour of the least value
            values = values.clip(min=values[values > 0].min())
            norm = LogNorm()
        dots = axes.scatter(x, y, 22, values, norm=norm, edgecolors="k", lw=0.3, label="measured")
        axes.figure.colorbar(dots).set_label(_shortened(name), parse_math=False)
    axes.plot(*suggested.T, "*", color=COLORS[0], mec="k", mew=0.5, ms=12, label="suggested")
    # A few far-off candidates would squeeze all the others into a corner.
    shown = np.vstack([np.quantile(pool, [0.002, 0.998], axis=0), measured, suggested])
    margin = 0.06 * np.ptp(shown, axis=0) + 1e-3
    (left, bottom) = shown.min(0) - margin
    (right, top) = shown.max(0) + margin
    axes.set(xlim=(left, right), ylim=(bottom, top), xlabel="component 1", ylabel="component 2")
    axes.legend(frameon=False)


def dependence(
    axes: Axes,
    levels: list[float],
    predictions: Array,
    every: Array,
    is_log: bool,
    setting: str,
    name: str,
) -> None:
    """`every` holds the predictions of all such pictures, which share their vertical axis."""
    axes.plot(levels, predictions, ".-", color=COLORS[1])
    axes.plot(np.full_like(every, levels[0]), every, alpha=0)
    _label(axes, across=setting, up=f"typical {name}")
    if levels[0] >= 0 and spans_decades([level for level in levels if level > 0]):
        axes.set_xscale(**log_axis(np.array(levels)))
    if is_log:
        axes.set_yscale(**log_axis(every))


def parity(axes: Axes, skill: Skill, name: str) -> None:
    values, held_out = skill.values, skill.held_out
    axes.vlines(values, skill.low, skill.high, color="0.8", lw=0.8)
    axes.plot(values, held_out, ".", color=COLORS[1])
    ends = [values.min(), values.max()]
    axes.plot(ends, ends, "k", lw=0.8)
    _label(axes, across=f"measured {name}", up="predicted from the others")
    if skill.is_log:
        scale = log_axis(values, np.where(skill.low > 0, values, 0))
        axes.set_xscale(**scale)
        axes.set_yscale(**scale)
