"""The pictures of a campaign's report."""

import textwrap
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from matexplore.report.backtest_plot import COLORS, log_axis
from matexplore.report.campaign_progress import Progress
from matexplore.report.campaign_verdict import Skill
from matexplore.report.setting_effects import Effect
from matexplore.search.models.scales import spans_decades

Array = NDArray[np.float64]

_LONGEST_LABEL = 50  # characters, which fit along an axis


def _label(axes: Axes, across: str, up: str) -> None:
    """Label the axes. The labels may hold a user's names, which are not to be read as TeX."""
    axes.set_xlabel(_shortened(across), parse_math=False)
    axes.set_ylabel(_shortened(up), parse_math=False)


def _shortened(text: str) -> str:
    return textwrap.fill(text, width=_LONGEST_LABEL, max_lines=1, placeholder="…")


def progress(axes: Axes, curves: Progress) -> None:
    """Draw the campaign's progress after each measurement, beside that of random search."""
    found = curves.found
    random = curves.random
    trials = np.arange(1, len(found) + 1)
    if random is not None:
        axes.plot(trials, random, "k.--" if len(found) < 3 else "k--", label="random search")
    axes.plot(trials, found, ".-", color=COLORS[0], drawstyle="steps-post", label="this campaign")
    _label(axes, across="measurement", up=curves.label)
    if curves.is_log and random is not None:
        axes.set_yscale(**log_axis(found, random))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend(frameon=False)


def front(
    axes: Axes, measured: Array, members: Array, are_log: list[bool], names: list[str]
) -> None:
    """Draw the Pareto front among the results. measured, members: (any, 2), of two goals."""
    axes.plot(*measured.T, ".", color="0.6", label="measured")
    axes.plot(*members.T, "o", color=COLORS[0], label="Pareto front")
    _label(axes, across=names[0], up=names[1])
    is_x_log, is_y_log = are_log
    if is_x_log:
        axes.set_xscale(**log_axis(measured[:, 0]))
    if is_y_log:
        axes.set_yscale(**log_axis(measured[:, 1]))
    axes.legend(frameon=False)


class MapPoints(NamedTuple):
    """Candidates on the map of a pool."""

    pool: Array  # (any, 2)
    measured: Array  # (measured, 2)
    values: Array  # (measured,)
    suggested: Array  # (any, 2)


def pool_map(axes: Axes, points: MapPoints, name: str, is_log: bool) -> None:
    """Draw the pool in grey, the measured candidates coloured by value, and the suggested ones."""
    pool, measured, values, suggested = points
    axes.plot(*pool.T, ".", color="0.78", markersize=3 if len(pool) > 500 else 7, zorder=0)
    if len(measured):
        x, y = measured.T
        norm = None
        if is_log and values.any():  # a zero gets the colour of the least value
            values = values.clip(min=values[values > 0].min())
            norm = LogNorm()
        dots = axes.scatter(
            x, y, s=22, c=values, norm=norm, edgecolors="k", lw=0.3, label="measured"
        )
        axes.figure.colorbar(dots).set_label(_shortened(name), parse_math=False)
    axes.plot(*suggested.T, "*", color=COLORS[0], mec="k", mew=0.5, ms=12, label="suggested")
    # A few far-off candidates would squeeze all the others into a corner.
    shown = np.vstack([np.quantile(pool, [0.002, 0.998], axis=0), measured, suggested])
    margin = 0.06 * np.ptp(shown, axis=0) + 1e-3
    left, bottom = shown.min(0) - margin
    right, top = shown.max(0) + margin
    axes.set(xlim=(left, right), ylim=(bottom, top), xlabel="component 1", ylabel="component 2")
    axes.legend(frameon=False)


def dependence(axes: Axes, effect: Effect, name: str, all_predictions: Array, is_log: bool) -> None:
    """Draw how the outcome `name` depends on a numeric setting.

    The pictures of all settings share their vertical axis, which spans `all_predictions`.
    """
    levels = [float(level) for level in effect.levels]
    axes.plot(levels, effect.predictions, ".-", color=COLORS[1])
    axes.plot(np.full_like(all_predictions, levels[0]), all_predictions, alpha=0)
    _label(axes, across=effect.setting, up=f"typical {name}")
    if levels[0] >= 0 and spans_decades([level for level in levels if level > 0]):
        axes.set_xscale(**log_axis(np.array(levels)))
    if is_log:
        axes.set_yscale(**log_axis(all_predictions))


def parity(axes: Axes, skill: Skill, name: str) -> None:
    """Draw each measured value against its prediction from the others, with its 90% interval."""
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
