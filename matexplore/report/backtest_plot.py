"""Search curves, such as a backtest's: the best result so far against the number of trials."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.stats
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from matexplore.errors import InputError
from matexplore.files import PathLike
from matexplore.outputs import Kind, write_bytes
from matexplore.search.goals import Goal
from matexplore.search.models.scales import AUTO, LOG, choose_scale

PLOT = Kind("a plot", suffixes=(".png", ".pdf", ".svg"))
# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
COLORS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_MARKERS = (".", "x", "^")  # they tell curves apart once the colours have run out


def summarize(runs: ArrayLike) -> pd.DataFrame:
    """Each trial's `mean` and its 95% interval, `low` to `high`. runs: (runs, trials)"""
    values = np.atleast_2d(np.asarray(runs, dtype=float))
    count = len(values)
    mean = values.mean(0)
    half_width = np.nan
    if count > 1:
        half_width = scipy.stats.t.ppf(0.975, count - 1) * values.std(0, ddof=1) / np.sqrt(count)
    trials = pd.RangeIndex(1, len(mean) + 1, name="trial")
    return pd.DataFrame(
        {"mean": mean, "low": mean - half_width, "high": mean + half_width}, index=trials
    )


def log_axis(*values: ArrayLike) -> dict[str, Any]:
    """Return arguments for `set_yscale`: logarithmic, but linear near zero if zeros occur."""
    shown = np.concatenate([np.ravel(part) for part in values])
    if not (shown <= 0).any():
        return {"value": "log"}
    least = shown[shown > 0].min() if (shown > 0).any() else 1.0
    return {"value": "symlog", "linthresh": 10 ** np.floor(np.log10(least)), "linscale": 0.5}


def check_plot_name(path: PathLike) -> None:
    if Path(path).suffix.lower() not in PLOT.suffixes:
        raise InputError(f"{path}: a plot's name must end in {', '.join(PLOT.suffixes)}")


def plot_curves(
    curves: Mapping[str, ArrayLike],
    path: PathLike,
    *,
    random: ArrayLike,
    ylabel: str,
    title: str = "",
    log: bool = False,
    force: bool = False,
) -> None:
    """Draw each of `curves`: (runs, trials) with its band, beside `random`: (trials,)."""
    check_plot_name(path)
    figure = Figure(figsize=(6.8, 4.4 + len(curves) / 8), layout="constrained")
    axes = figure.subplots()
    axes.plot(summarize(random)["mean"], "k--", label="random search")
    for number, (name, runs) in enumerate(curves.items()):
        band = summarize(runs)
        color = COLORS[number % len(COLORS)]
        marker = _MARKERS[number // len(COLORS) % len(_MARKERS)]
        axes.plot(band["mean"], color=color, label=name, marker=marker)
        # A distance, for one, is never negative, and nor is its mean.
        low = band["low"].clip(lower=0 if np.nanmin(runs) >= 0 else None)
        axes.fill_between(band.index, low, band["high"], color=color, alpha=0.15, lw=0)
    axes.set(xlabel="trial", ylabel=ylabel, title=title)
    if log:
        means = [summarize(runs)["mean"] for runs in curves.values()]
        axes.set_yscale(**log_axis(random, *means))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.25)
    figure.legend(frameon=False, loc="outside lower center", ncols=2)
    content = io.BytesIO()
    suffix = Path(path).suffix.lower()[1:]
    figure.savefig(content, format=suffix, dpi=130)
    write_bytes(path, content.getvalue(), PLOT, force)


def summarize_backtest(table: pd.DataFrame) -> pd.DataFrame:
    """By trial, the mean `best` of a backtest's runs, its 95% interval from `low` to `high`, and
    the mean for `random` search.

    A table that begins with the column `method` is summarised by method and trial. In each of the
    n runs, let d be a method's `best` minus the first method's. `difference` is the mean of d, and
    `difference_se` its standard error, sd(d) / sqrt(n). With costs, the mean `spent` follows.
    """
    methods = _by_method(table)
    if not methods:
        return _summarize_method(table)
    baseline = _best_curves(next(iter(methods.values())))
    summaries = {}
    for label, rows in methods.items():
        differences = _best_curves(rows) - baseline
        summary = _summarize_method(rows)
        summary["difference"] = differences.mean()
        summary["difference_se"] = differences.sem()
        if {"property", "spent"} <= set(rows.columns):
            summary["spent"] = rows.groupby("trial")["spent"].mean()
        summaries[label] = summary
    return pd.concat(summaries, names=["method"])


def plot_backtest(
    table: pd.DataFrame,
    goal: Goal | None,
    method: str | None,
    path: PathLike,
    title: str = "",
    scale: str = AUTO,
    force: bool = False,
) -> None:
    """Draw the mean `best` of each method in a backtest's table, beside random search.

    `goal` is None for several goals. `method` names the curve of a single method, and is None for a
    comparison, whose table has the names. With costs, random search spends what the first method
    does.
    """
    methods = _by_method(table) or {method or "search": table}
    first = next(iter(methods.values()))
    if goal and scale == AUTO:
        scale = choose_scale(table["value"])
    plot_curves(
        {label: _best_curves(rows) for label, rows in methods.items()},
        path,
        random=_summarize_method(first)["random"],
        ylabel=f"{goal.score_name} so far" if goal else "share of the hypervolume",
        title=title,
        log=bool(goal) and scale == LOG,
        force=force,
    )


def _by_method(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Split a comparison's table by method; for any other table, return nothing.

    Only a comparison begins with `method`. A later column of that name is a setting of the pool.
    """
    if table.columns[0] != "method":
        return {}
    return {str(label): rows for label, rows in table.groupby("method", sort=False)}


def _summarize_method(rows: pd.DataFrame) -> pd.DataFrame:
    curves = _best_curves(rows)
    summary = summarize(curves).rename(columns={"mean": "best"})
    summary.index = curves.columns  # the table may hold only some of the trials
    return summary.assign(random=rows.groupby("trial")["random"].mean())


def _best_curves(rows: pd.DataFrame) -> pd.DataFrame:
    """Return one method's `best` as a table of (runs, trials)."""
    return rows.pivot(index="run", columns="trial", values="best")
