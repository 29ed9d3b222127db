"""The summary and plot of the table that `backtest` returns."""

import pandas as pd

from matexplore.files import PathLike
from matexplore.report.curves import plot_curves, summarize
from matexplore.search.goals import Goal
from matexplore.search.models.scales import AUTO, LOG, choose_scale


def summarize_backtest(table: pd.DataFrame) -> pd.DataFrame:
    """For each trial, the mean `best` with its 95% interval, and that of random search."""
    summary = summarize(best_curves(table)).rename(columns={"mean": "best"})
    return summary.assign(random=table.groupby("trial")["random"].mean())


def plot_backtest(
    table: pd.DataFrame,
    goal: Goal,
    method: str,
    path: PathLike,
    title: str = "",
    scale: str = AUTO,
    force: bool = False,
) -> None:
    plot_curves(
        {method: best_curves(table)},
        path,
        random=summarize_backtest(table)["random"],
        ylabel=f"{goal.score_name} so far",
        title=title,
        log=(choose_scale(table["value"]) if scale == AUTO else scale) == LOG,
        force=force,
    )


def best_curves(table: pd.DataFrame) -> pd.DataFrame:
    """(runs, trials)"""
    return table.pivot(index="run", columns="trial", values="best")
