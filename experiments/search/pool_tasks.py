"""Real pools of crystals, formulas and recipes under MATEXPLORE_DATA, and a search's scores."""

import json
from functools import cache

import numpy as np
import pandas as pd

from experiments.data import gap_data
from experiments.search.search_tasks import TRIALS, Task
from matexplore import Maximize, Minimize, Pool

REPORTED = range(20)  # settings are chosen on the other starts
DEVELOPMENT = range(20, 100)

# The folders of each set. Settings are chosen on the first, and never on the second.
SETS = {
    "development": ("pools", "pools_more"),
    "test": ("pools_test",),
    "failures": ("failures",),
    "molecules": ("molecules",),
}


@cache
def index() -> dict[str, dict]:
    """By the name of its pool, with the `folder` and the `set` that it belongs to."""
    entries = {}
    for set_name, folders in SETS.items():
        for folder in folders:
            lines = (gap_data.folder() / folder / "index.jsonl").read_text().splitlines()
            for entry in map(json.loads, lines):
                entries[entry["name"]] = entry | {"folder": folder, "set": set_name}
    return entries


def names_in(set_name: str) -> list[str]:
    return [name for name, entry in index().items() if entry["set"] == set_name]


def task(name: str, start: int) -> Task:
    """Its values are NaN where the run fails."""
    entry = index()[name]
    goal = Maximize() if entry["goal"] == "maximize" else Minimize()
    return Task(*_labelled_pool(name), goal, entry["starts"][start], start)


@cache
def _labelled_pool(name: str) -> tuple[Pool, np.ndarray, np.ndarray]:
    """The pool, the peers' table and the answers. Of crystals, peers get the descriptors."""
    folder = gap_data.folder() / index()[name]["folder"]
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
    losses = _losses(task)
    return np.log(np.searchsorted(np.sort(losses), np.minimum.accumulate(losses[rows])) + 1)


def scores(task: Task, rows: list[int]) -> dict[str, float]:
    """The log rank averaged over the trials, the top share, and the share of trials that failed."""
    losses = _losses(task)
    top = _top_count(task)
    in_top = losses[rows] <= np.sort(losses)[top - 1]
    return {
        "log_rank": float(log_ranks(task, rows).mean()),
        "top_share": float(in_top.sum() / min(top, TRIALS)),
        "failed": float(np.isinf(losses[rows]).mean()),
    }


def random_scores(task: Task) -> dict[str, float]:
    """The exact expectation of `scores` for random search from the task's start."""
    losses = _losses(task)
    ordered = np.sort(losses)
    left = np.sort(losses[task.others(task.known)])
    steps = np.diff(np.log(np.searchsorted(ordered, left) + 1), prepend=0)
    # The best trial lies at place k or beyond exactly when every trial has missed the k before it.
    missed = np.ones(len(left))
    logs = []
    for drawn in range(TRIALS):
        missed *= (len(left) - drawn - np.arange(len(left))).clip(min=0) / (len(left) - drawn)
        logs.append(missed @ steps)
    top = _top_count(task)
    return {
        "log_rank": float(np.mean(logs)),
        "top_share": float(TRIALS * (left <= ordered[top - 1]).mean() / min(top, TRIALS)),
        "failed": float(np.isinf(left).mean()),
    }


def _losses(task: Task) -> np.ndarray:
    """A failure ranks just behind the worst value."""
    return np.nan_to_num(task.goal.loss(task.values), nan=np.inf)


def _top_count(task: Task) -> int:
    return max(round(0.02 * len(task.values)), 10)
