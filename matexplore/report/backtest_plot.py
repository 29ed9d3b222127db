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


def summarize(runs: ArrayLike) -> pd.DataFrame:
    """Each trial's `mean` and its 95% interval, `low` to `high`. runs: (runs, trials)"""
    values = np.atleast_2d(np.asarray(runs, dtype=float))
    count, mean, reach = len(values), values.mean(0), np.nan
    if count > 1:
        reach = scipy.stats.t.ppf(0.975, count - 1) * values.std(0, ddof=1) / np.sqrt(count)
    trials = pd.RangeIndex(1, len(mean) + 1, name="trial")
    return pd.DataFrame({"mean": mean, "low": mean - reach, "high": mean + reach}, index=trials)


def log_axis(*values: ArrayLike) -> dict[str, Any]:
    """Arguments for `set_yscale`: logarithmic, but linear below the least value if zeros occur."""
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
        band, color = summarize(runs), COLORS[number % len(COLORS)]
        axes.plot(band["mean"], color=color, label=name, marker=".")
        axes.fill_between(band.index, band["low"], band["high"], color=color, alpha=0.15, lw=0)
    axes.set(xlabel="trial", ylabel=ylabel, title=title)
    if log:
        axes.set_yscale(**log_axis(random, *(summarize(runs)["mean"] for runs in curves.values())))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.25)
    figure.legend(frameon=False, loc="outside lower center", ncols=2)
    content, suffix = io.BytesIO(), Path(path).suffix.lower()[1:]
    figure.savefig(content, format=suffix, dpi=130)
    write_bytes(path, content.getvalue(), PLOT, force)


def summarize_backtest(table: pd.DataFrame) -> pd.DataFrame:
    """For each trial, the mean `best` with its 95% interval, and that of random search."""
    summary = summarize(best_curves(table)).rename(columns={"mean": "best"})
    return summary.assign(random=table.groupby("trial")["random"].mean())


def plot_backtest(
    table: pd.DataFrame,
    goal: Goal | None,
    method: str,
    path: PathLike,
    title: str = "",
    scale: str = AUTO,
    force: bool = False,
) -> None:
    """`goal` is None for several goals."""
    plot_curves(
        {method: best_curves(table)},
        path,
        random=summarize_backtest(table)["random"],
        ylabel=f"{goal.score_name} so far" if goal else "share of the hypervolume",
        title=title,
        log=bool(goal) and (choose_scale(table["value"]) if scale == AUTO else scale) == LOG,
        force=force,
    )


def best_curves(table: pd.DataFrame) -> pd.DataFrame:
    """(runs, trials)"""
    return table.pivot(index="run", columns="trial", values="best")
