"""Redraw Figure 1 of Adachi 2021, with the efficiency ratios of its Eq. 2.

Each finished run is kept under experiments/runs/, so an interrupted call goes on where it
stopped. Delete that folder after changing a method.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Memory, Parallel, delayed

from experiments import RESULTS, RUNS
from matexplore import Target, backtest, track
from matexplore.campaign import expected_best
from matexplore.demo import adachi
from matexplore.demo.adachi import TARGET, Paper
from matexplore.report import plot_curves, summarize
from matexplore.search import best_so_far

TRIALS = 30
METHODS = ("discrete-bo", "auto", "continuous-bo", "random")

Start = tuple[float, list[str]]


def search(paper: Paper, method: str, start: Start, seed: int) -> np.ndarray:
    """(trials,): each trial's distance from the target."""
    target, known = start
    options = {"known": known, "trials": TRIALS, "runs": 1, "seed": seed}
    table = backtest(paper.pool, paper.gaps, Target(target), method=method, **options)
    return abs(table["value"].to_numpy() - target)


def searches(
    paper: Paper, method: str, starts: Sequence[Start], args: argparse.Namespace
) -> np.ndarray:
    """(starts, trials)"""
    kept = Memory(args.cache, verbose=0).cache(search, ignore=["paper"])
    jobs = (delayed(kept)(paper, method, start, seed) for seed, start in enumerate(starts))
    results = Parallel(args.jobs, return_as="generator")(jobs)
    return np.array(list(track(results, method, len(starts))))


def least_so_far(distances: np.ndarray) -> np.ndarray:
    return best_so_far(Target(TARGET), np.asarray(distances))


def efficiency(ours: np.ndarray, theirs: np.ndarray) -> float:
    """Eq. 2: the trials that `theirs` took, over the trial at which `ours` was nearest its end.

    Both are mean curves: (trials,). Trials count from 1.
    """
    return len(theirs) / float(abs(ours - theirs[-1]).argmin() + 1)


def figure_one(paper: Paper, args: argparse.Namespace) -> pd.DataFrame:
    curves = {}
    for method in METHODS:
        runs = 1 if method == "auto" else args.runs  # it draws no random numbers
        curves[method] = least_so_far(searches(paper, method, [(TARGET, paper.known)] * runs, args))
    curves["humans"] = paper.humans[:, :TRIALS]
    curves["discrete-bo, as published"] = paper.published[:, :TRIALS]
    rest = [abs(gap - TARGET) for name, gap in paper.gaps.items() if name not in paper.known]
    exact = expected_best(rest, TRIALS)
    plot_curves(
        {f"{name} (n = {len(runs)})": runs for name, runs in curves.items()},
        args.output / "adachi2021.png",
        random=exact,
        ylabel=f"least distance to {TARGET} eV so far, in eV",
        title=f"{len(paper.pool):,} crystals, {len(paper.known)} known: means and 95% bands",
        log=True,
        force=True,
    )
    curves["random, exact"] = exact[None]
    ours = curves["discrete-bo"].mean(0)
    return pd.DataFrame(
        {"method": name, **_row(runs), "eq2_ratio": efficiency(ours, runs.mean(0))}
        for name, runs in curves.items()
    )


def _row(runs: np.ndarray) -> dict[str, float]:
    band = summarize(runs)
    row = {"runs": float(len(runs))}
    for trial in (10, TRIALS):
        mean, _, high = band.loc[trial]
        row |= {f"error_{trial}": mean, f"ci95_{trial}": high - mean}
    return row


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50, help="from the paper's start")
    parser.add_argument("--jobs", type=int, default=-1, help="processes; -1 is one for each core")
    parser.add_argument("--output", type=Path, default=RESULTS)
    parser.add_argument("--cache", type=Path, default=RUNS)
    args = parser.parse_args(arguments)
    args.output.mkdir(parents=True, exist_ok=True)

    table = figure_one(adachi.load(), args)
    table.to_csv(args.output / "adachi2021.csv", index=False, float_format="%.4g")
    print(table.to_string(index=False, float_format="%.4g", na_rep=""))


if __name__ == "__main__":
    main()
