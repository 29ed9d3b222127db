"""The search tasks under MATEXPLORE_DATA: a pool, its answers, a goal and what is known."""

import json
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from experiments.data import gap_data
from matexplore import Maximize, Minimize, Pool, Target
from matexplore.demo import adachi

TRIALS = 30
HIT = 0.1  # eV
REPORTED = 100  # settings are chosen on the tasks before this one, and reported on the rest

STUDIES = ("adachi2021", "experiment", "gllbsc", "from-10", "maximize", "batches")


@dataclass(frozen=True)
class Task:
    """`table` is what a peer is given of each candidate; `known` holds rows of the pool."""

    pool: Pool
    table: np.ndarray
    values: np.ndarray
    goal: Target | Maximize | Minimize
    known: list[int]
    seed: int
    batch: int = 1

    def others(self, rows: list[int]) -> np.ndarray:
        return np.delete(np.arange(len(self.values)), rows)

    def errors(self, rows: list[int] | np.ndarray) -> np.ndarray:
        """How far each row is from the target, or from the largest value that is to be found."""
        if isinstance(self.goal, Target):
            return abs(self.values[rows] - self.goal.value)
        return self.values[self.others(self.known)].max() - self.values[rows]


def task(study: str, number: int) -> Task:
    """The last three studies vary the tasks on Adachi's pool."""
    name = study if study in STUDIES[:3] else STUDIES[0]
    lines = (gap_data.folder() / f"tasks/{name}.jsonl").read_text().splitlines()
    entry = json.loads(lines[number])
    plain = Task(*labelled_pool(name), Target(entry["target"]), entry["known_rows"], number)
    changes = {
        "from-10": {"known": plain.known[:10]},
        "maximize": {"known": plain.known[:10], "goal": Maximize()},
        "batches": {"batch": 5},
    }
    return replace(plain, **changes.get(study, {}))


@cache
def labelled_pool(name: str) -> tuple[Pool, np.ndarray, np.ndarray]:
    """The pool, the peers' table and the answers. Of structures, peers get the composition."""
    if name == "adachi2021":
        paper = adachi.load()
        return paper.pool, paper.pool.features, np.array(list(paper.gaps.values()))
    pool = Pool.from_structures(gap_data.folder() / f"measured_gap/{name}.extxyz.xz")
    composition = pool.blocks["descriptors"].values[:, :-1]  # the last column is the volume
    return pool, composition, np.array(list(pool.column("band_gap").values()))
