"""Search spaces, molecules and related campaigns, beside BoTorch, BayBE and Ax.

Studies: `functions`, `laboratory` (a mixed space, and a mixture of few parts), `molecules`,
`arylation` (from nothing), `related`, and `speed` (of a large batch, and of describing molecules).
Each search runs on one thread, and its time is that of the CPU. Settings were chosen on other
functions, starts and targets. Run `speed` on an idle machine.
"""

import argparse
import logging
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from experiments import RESULTS
from experiments.data import gap_data
from experiments.search import pool_tasks, related_tasks, space_tasks
from experiments.search.molecule_tasks import baybe_on_table, molecule_table, substances
from experiments.search.peers import ours
from experiments.search.search_tasks import TRIALS
from matexplore import Campaign, Maximize, Pool, Range, SearchSpace, spread, track

TOO_LARGE_FOR_BAYBE = "photovoltaics"  # its descriptors alone would take a quarter of an hour


def search_function(task: str, method: str, start: int) -> float:
    search = {"BoTorch": space_tasks.botorch, "BayBE": space_tasks.baybe, "Ax": space_tasks.ax}
    tasks = space_tasks.FUNCTIONS | space_tasks.LABORATORY
    values = search.get(method, space_tasks.ours)(tasks[task], start)
    return float(np.log(max(min(values), space_tasks.FLOOR)))


def search_molecules(task: str, method: str, start: int) -> float:
    problem = pool_tasks.task(task, start)
    if method == "BayBE":
        table = molecule_table(task).loc[problem.pool.ids]
        rows = baybe_on_table(table, problem.goal, start, TRIALS, known=problem.known)
    else:
        rows = ours("auto", problem)
    return pool_tasks.scores(problem, rows)["log_rank"]


def search_related(task: str, method: str, start: int) -> float:
    family = next(name for name, targets in related_tasks.REPORTED.items() if task in targets)
    problem = related_tasks.task(family, task, start)
    if method == "BayBE":
        trials = related_tasks.TRIALS
        rows = baybe_on_table(problem.table, problem.goal, start, trials, earlier=problem.earlier)
    else:
        rows = related_tasks.ours(related_tasks.altered(problem, method))
    return related_tasks.log_rank(problem, rows)


def best_yield(task: str, method: str, start: int) -> float:
    """After so many experiments as `task` says, from nothing."""
    table = molecule_table("direct_arylation")
    pool = pool_tasks.task("direct_arylation", 0).pool
    campaign = Campaign(pool, Maximize(), seed=start)
    return campaign.run(lambda one: table["value"][one.id], int(task))["value"].max()


def timed(search: Callable, case: tuple[str, str, int]) -> dict:
    torch.set_num_threads(1)
    logging.getLogger("matexplore").setLevel(logging.ERROR)
    began = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        score = search(*case)
    seconds = time.process_time() - began
    return dict(zip(["task", "method", "start"], case, strict=True), score=score, seconds=seconds)


def all_starts(search: Callable, job: tuple[str, str, int]) -> list[dict]:
    """They share a process, and so any descriptors."""
    task, method, starts = job
    return [timed(search, (task, method, start)) for start in range(starts)]


def compare(search: Callable, tasks: Sequence[str], starts: dict[str, int]) -> pd.DataFrame:
    """Every run. `starts` gives their number for each method."""
    jobs = [(task, method, count) for method, count in starts.items() for task in tasks]
    jobs = [job for job in jobs if job[:2] != (TOO_LARGE_FOR_BAYBE, "BayBE")]
    done = track(spread(partial(all_starts, search), jobs, is_long=True), "Searches", len(jobs))
    return pd.DataFrame(row for rows in done for row in rows)


def summary(runs: pd.DataFrame, is_log: bool) -> pd.DataFrame:
    """Means, geometric ones if the scores are logarithms; and each task's median time."""
    groups = runs.groupby(["method", "task"], sort=False)
    table = groups["score"].mean().unstack(sort=False)
    table["all"] = table.drop(columns=TOO_LARGE_FOR_BAYBE, errors="ignore").mean(axis=1)
    table = np.exp(table) if is_log else table.drop(columns="all")
    return table.assign(seconds=groups["seconds"].median().groupby("method").mean())


def speed() -> pd.DataFrame:
    """Seconds on the clock, on every core."""
    from baybe import Settings

    space = SearchSpace({f"x{n}": Range(0, 1) for n in range(20)})
    x = space.sample(200)
    results = x.assign(a=np.sin(3 * x["x0"]) + x["x1"] * x["x2"], b=x["x3"] - x["x0"] ** 2)
    seconds = {}
    for _ in range(2):  # the first loads the libraries
        campaign = Campaign(space, {"a": Maximize(), "b": Maximize()})
        campaign.record(results)
        began = time.perf_counter()
        campaign.suggest(8)
        seconds["a batch of 8", "matexplore"] = time.perf_counter() - began
    smiles = pd.read_csv(gap_data.folder() / "molecules/redoxmers.csv")[["smiles"]]
    began = time.perf_counter()
    Pool.from_table(smiles)
    seconds["1,407 molecules", "matexplore"] = time.perf_counter() - began
    with Settings(cache_directory=None):
        began = time.perf_counter()
        assert len(substances("smiles", tuple(smiles["smiles"])).comp_df) == len(smiles)
        seconds["1,407 molecules", "BayBE"] = time.perf_counter() - began
    return pd.Series(seconds, name="seconds").rename_axis(["work", "method"]).to_frame()


def studies(few: int | None) -> dict[str, Callable[[], pd.DataFrame]]:
    """With `few`, no method has more starts than that."""

    def study(search: Callable, tasks: Sequence[str], starts: dict[str, int]) -> Callable:
        counts = {method: min(count, few or count) for method, count in starts.items()}
        return partial(compare, search, list(tasks), counts)

    targets = [target for own in related_tasks.REPORTED.values() for target in own]
    changes = dict.fromkeys(["as they are", "left out", "shuffled", "reversed"], 20)
    laboratory = {"BayBE": 2, "Ax": 2, "matexplore": 2}
    return {
        "functions": study(search_function, space_tasks.FUNCTIONS, {"BoTorch": 6, "matexplore": 6}),
        "molecules": study(
            search_molecules, pool_tasks.names_in("molecules"), {"BayBE": 10, "matexplore": 10}
        ),
        "arylation": study(best_yield, ["10", "20", "30"], {"matexplore": 100}),
        "related": study(search_related, targets, {"BayBE": 4} | changes),
        "laboratory": study(search_function, space_tasks.LABORATORY, laboratory),
    }


def main(arguments: Sequence[str] | None = None) -> None:
    names = ["functions", "molecules", "arylation", "related", "laboratory", "speed"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", nargs="+", choices=names, default=names)
    parser.add_argument("--starts", type=int, help="at most")
    parser.add_argument("--output", type=Path, default=RESULTS)
    args = parser.parse_args(arguments)
    args.output.mkdir(parents=True, exist_ok=True)
    for name in args.studies:
        path = args.output / f"spaces_{name}.csv"
        if name == "speed":
            table = speed()
            table.to_csv(path, float_format="%.4g")
        else:
            runs = studies(args.starts)[name]()
            runs.to_csv(path, index=False, float_format="%.4g")
            table = summary(runs, is_log=name != "arylation")
        print(table.to_string(float_format="%.3g"), flush=True)


if __name__ == "__main__":
    main()
