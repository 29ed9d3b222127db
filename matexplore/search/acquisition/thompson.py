"""Three ways to draw functions from a joint posterior. Each returns (count, candidates)."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from matexplore import draws
from matexplore.search.acquisition.ciq import ciq_root_matmul
from matexplore.search.models.posterior import RBFPosterior

Sampler = Callable[[RBFPosterior, int, torch.Generator], Tensor]

_FREQUENCIES = 1024
_CHUNK = {"cpu": 256, "cuda": 1 << 16}


def sample_ciq(posterior: RBFPosterior, count: int, generator: torch.Generator) -> Tensor:
    """Exact to a set tolerance; quadratic time and linear memory."""
    noise = draws.normal((count, len(posterior.points)), posterior.points, generator)
    return posterior.mean + ciq_root_matmul(posterior, noise)


def sample_cholesky(posterior: RBFPosterior, count: int, generator: torch.Generator) -> Tensor:
    """Exact; cubic time and quadratic memory."""
    noise = draws.normal((count, len(posterior.points)), posterior.points, generator)
    root: Tensor = torch.linalg.cholesky(posterior.covariance())
    return posterior.mean + noise @ root.T


def sample_pathwise(posterior: RBFPosterior, count: int, generator: torch.Generator) -> Tensor:
    """Random Fourier features and Matheron's rule (Wilson et al. 2020); linear time and memory.

    The draws of one call share their frequencies. BoTorch's sampler is not used because it
    takes no generator.
    """
    known = posterior.train_points
    frequencies = draws.normal((_FREQUENCIES, known.shape[-1]), known, generator)
    amplitude = math.sqrt(posterior.outputscale / _FREQUENCIES)
    # float32 errs far less than the finite number of frequencies does, and is thrice as fast.
    even, odd = amplitude * draws.normal((2, count, _FREQUENCIES), known, generator).float()
    single = frequencies.float()

    def prior(points: Tensor) -> Tensor:
        phases = single @ points.T.float()
        return posterior.constant + (even @ phases.cos() + odd @ phases.sin_()).to(points)

    errors = posterior.noise.sqrt() * draws.normal((count, len(known)), known, generator)
    misfit = posterior.train_values - prior(known) - errors
    update = torch.cholesky_solve(misfit.T, posterior.train_root).T
    # Thousands of small results between large temporaries would fragment the heap.
    drawn, size = known.new_empty(count, len(posterior.points)), _CHUNK[known.device.type]
    for x, part in zip(posterior.points.split(size), drawn.split(size, dim=-1), strict=True):
        part.copy_(prior(x) + update @ posterior.kernel(known, x))
    return drawn


BY_NAME: dict[str, Sampler] = {
    "ciq": sample_ciq,
    "cholesky": sample_cholesky,
    "pathwise": sample_pathwise,
}
