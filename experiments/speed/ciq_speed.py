"""Time one joint draw over Adachi's 6,118 candidates: matexplore's CIQ beside GPyTorch's.

Both get the same fitted model and noise. The two use different square roots, so each is
compared with the exact version of its own. Run it on an idle machine.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import gpytorch
import pandas as pd
import torch
from linear_operator.utils.contour_integral_quad import contour_integral_quad
from torch import Tensor

from experiments import RESULTS
from matexplore import Target, resolve_device
from matexplore.demo import adachi
from matexplore.search import ALEBOGP, alebo_inputs, ciq_root_matmul, poisson_reward, standardize

Draw = Callable[[Tensor], Tensor]


def stock(model: ALEBOGP, x: Tensor, tolerance: float, noise: Tensor) -> Tensor:
    """What `rsample` does under `ciq_samples(True)`, with the noise passed in."""
    with gpytorch.settings.minres_tolerance(tolerance):
        covariance = model(x).lazy_covariance_matrix.evaluate_kernel()
        solves, weights, _, _ = contour_integral_quad(covariance, noise.T)
    return (solves * weights).sum(0).T


def ours(model: ALEBOGP, x: Tensor, noise: Tensor, **settings: float) -> Tensor:
    return ciq_root_matmul(model.joint_posterior(x), noise, **settings)


def timed(draw: Draw, noise: Tensor) -> tuple[float, Tensor]:
    began = time.perf_counter()
    drawn = draw(noise).cpu()  # the copy waits for a GPU to finish
    return time.perf_counter() - began, drawn


@torch.no_grad()
def compare(model: ALEBOGP, x: Tensor, noise: Tensor) -> pd.DataFrame:
    values, vectors = torch.linalg.eigh(model(x).covariance_matrix)
    symmetric = (noise @ vectors * values.clamp(min=0).sqrt() @ vectors.T).cpu()
    converged = ours(model, x, noise, tolerance=1e-8).cpu()
    contenders = {
        "gpytorch, tolerance 2e-3": (partial(stock, model, x, 2e-3), symmetric),
        "gpytorch, its default 1e-4": (partial(stock, model, x, 1e-4), symmetric),
        "matexplore": (partial(ours, model, x), converged),
        "matexplore, tolerance 3e-3": (partial(ours, model, x, tolerance=3e-3), converged),
        "matexplore, no tile cache": (partial(ours, model, x, cache_bytes=0), converged),
    }
    rows = []
    for number in range(len(noise)):
        for name, (draw, exact) in contenders.items():
            seconds, drawn = timed(draw, noise[number : number + 1])
            error = float((drawn[0] - exact[number]).norm() / exact[number].norm())
            rows.append((name, seconds, 100 * error))
    table = pd.DataFrame(rows, columns=["sampler", "seconds", "error_percent"])
    table = table.groupby("sampler", sort=False).median()
    return table.assign(speedup=table["seconds"].iloc[0] / table["seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=5, help="the median of these is reported")
    parser.add_argument("--device")
    parser.add_argument("--output", type=Path, default=RESULTS)
    args = parser.parse_args()

    paper = adachi.load()
    generator = torch.Generator().manual_seed(0)
    features = torch.from_numpy(paper.pool.features).to(resolve_device(args.device))
    gaps = features.new_tensor(list(paper.gaps.values()))
    known = torch.tensor([name in paper.known for name in paper.pool.ids], device=features.device)
    x = alebo_inputs(features)
    reward = poisson_reward(Target(adachi.TARGET), gaps[known])
    model = ALEBOGP(x[known], standardize(reward[:, None]))
    model.fit(generator)
    # As in a search, the draw is made under one Laplace sample of the metric.
    rows, columns = torch.triu_indices(x.shape[1], x.shape[1])
    triangle = model.sample_metrics(1, generator)[0, rows, columns]
    model.set_hyperparameters(torch.cat([triangle, model.hyperparameters[-2:]]))

    noise = torch.randn(args.draws, int((~known).sum()), generator=generator, dtype=x.dtype)
    table = compare(model, x[~known], noise.to(x.device))
    table.to_csv(args.output / "ciq_speed.csv", float_format="%.3g")
    print(f"{x.device}, {torch.get_num_threads()} threads\n{table.to_string(float_format='%.3g')}")


if __name__ == "__main__":
    main()
