"""Table 2 of Adachi 2021: the method with one part swapped at a time.

The paper's structures are not public, so the two rows on features use the measured gaps of
`experiment`, beside the unchanged method on that pool. Draws are pathwise. Finished runs are kept
under experiments/runs/.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from joblib import Memory, Parallel, delayed

from experiments import RESULTS, ROOT, RUNS
from experiments.data import gap_data
from experiments.search.search_tasks import REPORTED, TRIALS, Task, task
from matexplore import Pool, Target, backtest
from matexplore.demo import adachi
from matexplore.features import Projection
from matexplore.report import summarize
from matexplore.search import standardize

THOMPSON = {"method": "discrete-bo", "sampler": "pathwise"}


def final_error(problem: Task, options: dict[str, object]) -> float:
    ids = problem.pool.ids
    answers = dict(zip(ids, problem.values, strict=True))
    known = [ids[r] for r in problem.known]
    settings = {"known": known, "trials": TRIALS, "runs": 1, "seed": problem.seed, **options}
    return backtest(problem.pool, answers, problem.goal, **settings)["best"].iloc[-1]


def on_the_papers_pool(paper: adachi.Paper, columns: int, runs: int) -> list[Task]:
    """The paper's one start, with the first `columns` principal components."""
    ids = paper.pool.ids
    x = paper.pool.features[:, :columns]
    fixed = Pool(ids, x), x, np.array(list(paper.gaps.values())), Target(adachi.TARGET)
    return [Task(*fixed, list(map(ids.index, paper.known)), seed) for seed in range(runs)]


def on_measured_gaps(features: np.ndarray, runs: int) -> list[Task]:
    tasks = [task("experiment", REPORTED + run) for run in range(runs)]
    pool = Pool(tasks[0].pool.ids, features)
    return [Task(pool, features, t.values, t.goal, t.known, t.seed) for t in tasks]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--jobs", type=int, default=-1, help="processes; -1 is one for each core")
    parser.add_argument("--output", type=Path, default=RESULTS)
    parser.add_argument("--cache", type=Path, default=RUNS)
    args = parser.parse_args(arguments)

    paper = adachi.load()
    measured = task("experiment", REPORTED)
    weaker = ROOT / "checkpoints/earlier/cgcnn-mp-gap-0.1.0.safetensors"
    weak = Pool.from_structures(
        gap_data.folder() / "measured_gap/experiment.extxyz.xz", model=weaker
    )
    composition = standardize(torch.from_numpy(measured.table))
    conventional = Projection.fit(composition, 12)(composition).numpy()
    plain = on_the_papers_pool(paper, 12, args.runs)
    rows = [
        ("1 discrete-bo", 0.0348, plain, THOMPSON),
        ("1 on measured gaps", None, on_measured_gaps(measured.pool.features, args.runs), THOMPSON),
        ("2 conventional descriptors", 0.1102, on_measured_gaps(conventional, args.runs), THOMPSON),
        ("3 weaker extractor", 0.0780, on_measured_gaps(weak.features, args.runs), THOMPSON),
        ("4 three dimensions", 0.0753, on_the_papers_pool(paper, 3, args.runs), THOMPSON),
        ("5 MAE loss", 0.1070, plain, THOMPSON | {"parts": ["mae"]}),
        ("6 linear GP", 0.1010, plain, THOMPSON | {"parts": ["linear"]}),
        ("7 UCB", 0.0971, plain, THOMPSON | {"parts": ["ucb"]}),
        ("8 continuous-bo", 0.1060, plain, {"method": "continuous-bo"}),
    ]
    kept = Memory(args.cache, verbose=0).cache(final_error)
    run = Parallel(args.jobs)
    errors = [
        (name, published, run(delayed(kept)(problem, options) for problem in problems))
        for name, published, problems, options in rows
    ]
    errors.append(("9 humans", 0.0917, paper.humans[:, TRIALS - 1]))
    table = pd.DataFrame(
        {"row": name, "runs": len(found), **summarize(np.c_[found]).iloc[0], "paper": published}
        for name, published, found in errors
    )
    table.to_csv(args.output / "table2.csv", index=False, float_format="%.4g")
    print(table.to_string(index=False, float_format="%.4f", na_rep=""))


if __name__ == "__main__":
    main()
