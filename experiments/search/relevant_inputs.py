"""How well the default model finds the 2 inputs of 40 that matter, beside BoTorch's stock GP."""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from botorch import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from gpytorch.mlls import ExactMarginalLogLikelihood

from experiments import RESULTS
from matexplore import Campaign, Maximize, Pool

CANDIDATES = 1000
INPUTS = 40
KNOWN = 80

# The optimiser's settings were chosen on five other functions.
FUNCTIONS = {
    "wave and slope": lambda a, b: np.sin(5 * a) + b,
    "saddle": lambda a, b: (a - 0.4) * (b - 0.6),
    "ridge": lambda a, b: np.exp(-4 * (a - b) ** 2),
    "saturation": lambda a, b: np.tanh(4 * a - 2) * (1 + b),
}


def auto(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    campaign = Campaign(Pool(range(len(x)), x), Maximize(), scale="linear")
    campaign.record(dict(enumerate(y)))
    return campaign.predict()["mean"].to_numpy()


def botorch(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    points = torch.from_numpy(x)
    model = SingleTaskGP(points[: len(y)], torch.from_numpy(y)[:, None])
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    return model.posterior(points).mean[:, 0].detach().numpy()


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--output", type=Path, default=RESULTS)
    args = parser.parse_args(arguments)
    torch.set_num_threads(1)
    rows = []
    for seed in range(args.seeds):
        x = np.random.default_rng(seed).random((CANDIDATES, INPUTS))
        for name, function in FUNCTIONS.items():
            y = function(x[:, 11], x[:, 29])
            for method in (auto, botorch):
                began = time.process_time()
                errors = (method(x, y[:KNOWN]) - y)[KNOWN:] / y.std()
                seconds = time.process_time() - began
                rows.append((name, method.__name__, np.sqrt(np.mean(errors**2)), seconds))
    runs = pd.DataFrame(rows, columns=["function", "method", "rmse", "seconds"])
    table = runs.groupby(["function", "method"]).agg(
        rmse=("rmse", "mean"), worst=("rmse", "max"), seconds=("seconds", "median")
    )
    table.to_csv(args.output / "relevant_inputs.csv", float_format="%.4g")
    print(table.to_string(float_format="%.3g"))


if __name__ == "__main__":
    main()
