"""Searches with related ones: a family's tasks share their settings, and differ in one thing."""

import json
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from experiments.data import gap_data
from matexplore import Campaign, Maximize, Minimize, Pool

TRIALS = 20
SOURCES = 2
RESULTS = 60

REPORTED = {
    "arylation_temperature": ["105C"],
    "aryl_halides": [
        "1-iodo-4-methoxybenzene",
        "1-chloro-4-(trifluoromethyl)benzene",
        "3-chloropyridine",
    ],
    "amide_anilines": ["n1", "n4", "n7"],
}
DEVELOPMENT = {
    "arylation_temperature": ["90C", "120C"],
    "aryl_halides": ["2-bromopyridine", "1-bromo-4-ethylbenzene", "2-chloropyridine"],
    "amide_anilines": ["n2", "n5", "n9"],
    "oer_plates": ["plate_3496"],
}


class Task(NamedTuple):
    """`table` has the target's settings and values, and each of `earlier` some of another's."""

    pool: Pool
    table: pd.DataFrame
    goal: Maximize | Minimize
    earlier: list[pd.DataFrame]
    seed: int


def task(family: str, target: str, start: int) -> Task:
    tables, goal = _family(family)
    rng = np.random.default_rng([80, start])
    names = rng.choice(sorted(tables.keys() - {target}), SOURCES, replace=False)
    earlier = [tables[n].iloc[rng.choice(len(tables[n]), RESULTS, replace=False)] for n in names]
    return Task(_pool(family, target), tables[target], goal, earlier, start)


def altered(task: Task, how: str) -> Task:
    """With the earlier values "as they are", "shuffled", "reversed", or "left out"."""
    rng = np.random.default_rng(task.seed)
    changes = {
        "as they are": lambda values: values,
        "shuffled": rng.permutation,
        "reversed": lambda values: values.max() + values.min() - values,
    }
    if how == "left out":
        return task._replace(earlier=[])
    earlier = [one.assign(value=changes[how](one["value"].to_numpy())) for one in task.earlier]
    return task._replace(earlier=earlier)


def ours(task: Task) -> list[int]:
    """The rows that it measured."""
    campaign = Campaign(
        task.pool, task.goal, seed=task.seed, property_name="value", related=task.earlier
    )
    rows = {name: row for row, name in enumerate(task.pool.ids)}
    values = task.table["value"].to_numpy()
    picks = campaign.run(lambda candidate: values[rows[candidate.id]], TRIALS)["id"]
    return [rows[name] for name in picks]


def log_rank(task: Task, rows: list[int]) -> float:
    """Of the best trial so far, averaged over the trials."""
    losses = task.goal.loss(task.table["value"].to_numpy())
    best = np.minimum.accumulate(losses[rows])
    return float(np.log(np.searchsorted(np.sort(losses), best) + 1).mean())


@cache
def _family(name: str) -> tuple[dict[str, pd.DataFrame], Maximize | Minimize]:
    folder = gap_data.folder() / "related"
    entries = map(json.loads, (folder / "index.jsonl").read_text().splitlines())
    goal = next(entry["goal"] for entry in entries if entry["name"] == name)
    table = pd.read_csv(folder / f"{name}.csv").drop(columns="id")
    tables = {str(key): part.drop(columns="task") for key, part in table.groupby("task")}
    return tables, Maximize() if goal == "maximize" else Minimize()


@cache
def _pool(family: str, target: str) -> Pool:
    table = _family(family)[0][target]
    return Pool.from_table(table.assign(id=range(len(table))), measured="value")
