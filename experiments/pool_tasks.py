"""Sixteen real pools of crystals, formulas and recipes under MATEXPLORE_DATA, and their scores."""

import json
from functools import cache

import gap_data
import numpy as np
import pandas as pd
from search_tasks import TRIALS, Task

from matexplore import Maximize, Minimize, Pool

REPORTED = range(20)  # settings are chosen on the other starts
DEVELOPMENT = range(20, 100)


@cache
def index() -> dict[str, dict]:
    lines = (gap_data.folder() / "pools/index.jsonl").read_text().splitlines()
    return {entry["name"]: entry for entry in map(json.loads, lines)}


def task(name: str, start: int) -> Task:
    entry = index()[name]
    goal = Maximize() if entry["goal"] == "maximize" else Minimize()
    return Task(*_labelled_pool(name), goal, entry["starts"][start], start)


@cache
def _labelled_pool(name: str) -> tuple[Pool, np.ndarray, np.ndarray]:
    """The pool, the peers' table and the answers. Of crystals, peers get the descriptors."""
    folder = gap_data.folder() / "pools"
    if structures := index()[name]["structures"]:
        pool = Pool.from_structures(folder / structures)
        table = pool.blocks["descriptors"].values
    else:
        pool = Pool.from_table(folder / f"{name}.csv", measured="value")
        table = pool.features
    values = pd.read_csv(folder / f"{name}.csv", index_col="id")["value"][pool.ids]
    return pool, table[:, np.ptp(table, axis=0) > 0], values.to_numpy(dtype=float)


@cache
def frameworks() -> tuple[Pool, pd.DataFrame]:
    """Covalent organic frameworks, and the table of their selectivities and costs."""
    table = pd.read_csv(gap_data.folder() / "fidelity/cofs.csv", index_col="cof")
    return Pool(table.index, table.loc[:, :"frac_metals"]), table


def log_ranks(task: Task, rows: list[int]) -> np.ndarray:
    """(trials,): the log of the best trial's rank in the pool, after each trial."""
    ordered, found = np.sort(task.goal.loss(task.values)), task.goal.loss(task.values[rows])
    return np.log(np.searchsorted(ordered, np.minimum.accumulate(found)) + 1)


def scores(task: Task, rows: list[int]) -> dict[str, float]:
    """The log of the best trial's rank in the pool, averaged over the trials, and the top share."""
    ordered, found = np.sort(task.goal.loss(task.values)), task.goal.loss(task.values[rows])
    top = _top_count(task)
    share = (found <= ordered[top - 1]).sum() / min(top, TRIALS)
    return {"log_rank": float(log_ranks(task, rows).mean()), "top_share": float(share)}


def random_scores(task: Task) -> dict[str, float]:
    """The exact expectation of `scores` for random search from the task's start."""
    ordered = np.sort(task.goal.loss(task.values))
    left = np.sort(task.goal.loss(task.values[task.others(task.known)]))
    steps = np.diff(np.log(np.searchsorted(ordered, left) + 1), prepend=0)
    # The best trial lies at place k or beyond exactly when every trial has missed the k before it.
    missed, logs = np.ones(len(left)), []
    for drawn in range(TRIALS):
        missed *= (len(left) - drawn - np.arange(len(left))).clip(min=0) / (len(left) - drawn)
        logs.append(missed @ steps)
    top = _top_count(task)
    share = TRIALS * (left <= ordered[top - 1]).mean() / min(top, TRIALS)
    return {"log_rank": float(np.mean(logs)), "top_share": float(share)}


def _top_count(task: Task) -> int:
    return max(round(0.02 * len(task.values)), 10)
