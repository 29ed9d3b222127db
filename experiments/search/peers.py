"""How few measurements matexplore and other tools need, on the same tasks.

Each finished search is kept under experiments/runs/peers/, so an interrupted call goes on where it
stopped. Delete a method's folders there after changing it. The results keep the rows of the methods
that are left out, so `--methods auto` measures matexplore again beside the peers' earlier runs.
"""

import argparse
import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from experiments import RESULTS, RUNS
from experiments.search.peer_methods import PEERS
from experiments.search.search_tasks import HIT, REPORTED, STUDIES, TRIALS, Task, task
from matexplore import BayesOpt, Campaign, spread, track, workers

# The slow methods run on the first few tasks only.
TASKS = {
    "adachi2021": {"discrete-bo": 10, "BayBE": 10, "PHYSBO": 30, "BoTorch": 6, "Ax": 6},
    "experiment": {"BayBE": 15, "PHYSBO": 15},
    "gllbsc": {"BayBE": 15, "PHYSBO": 15},
    "from-10": {"BayBE": 8, "PHYSBO": 20, "BoTorch": 6, "Ax": 6},
    "maximize": {"BayBE": 6, "PHYSBO": 20, "BoTorch": 10, "Ax": 5},
    "batches": {"top 5": 100, "BayBE": 8},
}


def ours(method: str | BayesOpt, task: Task) -> list[int]:
    values = pd.Series(task.values, task.pool.ids, dtype=object)
    answers = values.to_dict()
    campaign = Campaign(task.pool, task.goal, method, task.seed)
    campaign.record(values.where(values.notna(), "failed").iloc[task.known])
    picks = campaign.run(lambda candidate: answers[candidate.id], TRIALS, task.batch)["id"]
    return list(map(task.pool.ids.index, picks))


METHODS: dict[str, Callable[[Task], list[int]]] = {
    **{method: partial(ours, method) for method in ("auto", "discrete-bo", "random")},
    "top 5": partial(ours, BayesOpt(batch="top")),
    **PEERS,
}


def search(study: str, method: str, cache: Path, number: int) -> np.ndarray:
    """(trials,): each trial's error."""
    path = cache / study / method / f"{number}.json"
    problem = task(study, number)
    if not path.exists():
        torch.set_num_threads(1)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".part").write_text(json.dumps(METHODS[method](problem)))
        path.with_suffix(".part").replace(path)
    return problem.errors(json.loads(path.read_text()))


def figures(errors: np.ndarray) -> pd.DataFrame:
    """A row for each task. errors: (tasks, trials)"""
    least = {f"error_{trial}": errors[:, :trial].min(1) for trial in (10, TRIALS)}
    return pd.DataFrame({**least, "hits": (errors <= HIT).sum(1)})


def means(errors: np.ndarray, suffix: str = "") -> dict[str, float]:
    """Each figure's mean over the tasks, and its standard error."""
    table = figures(errors).add_suffix(suffix)
    return {**table.mean(), **table.sem().add_suffix("_se")}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=STUDIES)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--first", type=int, default=REPORTED, help="0 for the development tasks")
    parser.add_argument("--tasks", type=int, default=100, help="at most")
    parser.add_argument("--jobs", type=int, help="processes; by default one for each core")
    parser.add_argument("--output", type=Path, default=RESULTS)
    parser.add_argument("--cache", type=Path, default=RUNS / "peers")
    args = parser.parse_args(arguments)
    args.output.mkdir(parents=True, exist_ok=True)

    path = args.output / "peers.csv"
    rows = pd.read_csv(path, index_col=[0, 1]).to_dict("index") if path.exists() else {}
    for study in args.studies:
        errors = {}
        for method, count in {"auto": 100, **TASKS[study], "random": 100}.items():
            if method == "auto" or method in args.methods:
                numbers = range(args.first, args.first + min(count, args.tasks))
                with workers(args.jobs):
                    runs = spread(partial(search, study, method, args.cache), numbers)
                    errors[method] = np.array(list(track(runs, f"{study}, {method}", len(numbers))))
                rows[study, method] = {"tasks": len(numbers), **means(errors[method])}
            if row := rows.get((study, method)):
                row |= means(errors["auto"][: int(row["tasks"])], "_auto")
        table = pd.DataFrame(rows).T.rename_axis(["study", "method"])
        table.to_csv(path, float_format="%.4g")
    print(table.to_string(float_format="%.3g"))


if __name__ == "__main__":
    main()
