"""Time and peak memory of one suggestion from very large pools, each in a process of its own."""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from experiments import RESULTS
from matexplore import Campaign, Pool, Target

# The method, its sampler, candidates, features, measurements and the batch's size.
CASES = {
    "auto-100k": ("auto", None, 100_000, 12, 200, 1),
    "auto-1M": ("auto", None, 1_000_000, 12, 200, 1),
    "auto-1M-batch": ("auto", None, 1_000_000, 12, 200, 20),
    "botorch-1M": ("botorch", None, 1_000_000, 12, 200, 1),
    "pathwise-1M": ("discrete-bo", "pathwise", 1_000_000, 12, 200, 20),
    "ciq-50k": ("discrete-bo", "ciq", 50_000, 35, 100, 1),
    "auto-2000-measured": ("auto", None, 100_000, 12, 2000, 1),
}
TARGET = 4.0


def botorch_suggestion(x: torch.Tensor, y: torch.Tensor) -> float:
    """Seconds for the choice alone, by closed-form log EI on the distance."""
    from botorch import fit_gpytorch_mll
    from botorch.acquisition import LogExpectedImprovement
    from botorch.models import SingleTaskGP
    from botorch.optim import optimize_acqf_discrete
    from gpytorch.mlls import ExactMarginalLogLikelihood

    reward = -(y - TARGET).abs()[:, None]
    model = SingleTaskGP(x[: len(y)], reward)
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    began = time.perf_counter()
    optimize_acqf_discrete(LogExpectedImprovement(model, reward.max()), 1, x[len(y) :])
    return time.perf_counter() - began


def measure(case: str) -> dict[str, float]:
    """The time leaves out making the campaign; the memory is that of the whole process."""
    method, sampler, candidates, features, measured, batch = CASES[case]
    rng = np.random.default_rng(0)
    x = rng.random((candidates, features))
    y = 6 * x[:measured, 0] + np.sin(6 * x[:measured, 1]) + 0.1 * rng.normal(size=measured)
    if method == "botorch":
        seconds = botorch_suggestion(torch.from_numpy(x), torch.from_numpy(y))
    else:
        campaign = Campaign(Pool(range(candidates), x), Target(TARGET), method, sampler=sampler)
        campaign.record(dict(enumerate(y)))
        Campaign(Pool(range(2), x[:2]), Target(TARGET)).suggest()  # so that no import is timed
        began = time.perf_counter()
        campaign.suggest(batch)
        seconds = time.perf_counter() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return {"seconds": seconds, "peak_gb": peak}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--output", type=Path, default=RESULTS)
    args = parser.parse_args()
    path = args.output / "scale.csv"
    spawn = multiprocessing.get_context("spawn")
    rows = pd.read_csv(path, index_col=0).to_dict("index") if path.exists() else {}
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as executor:
        for case, row in zip(args.cases, executor.map(measure, args.cases), strict=True):
            print("{}: {seconds:.3g} s, {peak_gb:.2f} GB".format(case, **row), flush=True)
            rows[case] = row
            pd.DataFrame(rows).T.to_csv(path, index_label="case", float_format="%.3g")


if __name__ == "__main__":
    main()
