"""Thompson sampling, and three ways to draw from a joint posterior: (count, candidates)."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from matexplore import draws
from matexplore.errors import InputError
from matexplore.search.acquisition.base import Acquisition, Scorer
from matexplore.search.acquisition.ciq import ciq_root_matmul
from matexplore.search.belief import Belief
from matexplore.search.method_options import check_pool_size
from matexplore.search.models.posterior import Posterior, RBFPosterior, dense_covariance

Sampler = Callable[[Posterior, int, torch.Generator], Tensor]

_FREQUENCIES = 1024
_CHUNK = {"cpu": 256, "cuda": 1 << 16}


def sample_ciq(posterior: Posterior, count: int, generator: torch.Generator) -> Tensor:
    """Exact to a set tolerance; quadratic time and linear memory."""
    noise = draws.normal((count, len(posterior.points)), posterior.points, generator)
    return posterior.mean + ciq_root_matmul(posterior, noise)


def sample_cholesky(posterior: Posterior, count: int, generator: torch.Generator) -> Tensor:
    """Exact; cubic time and quadratic memory."""
    noise = draws.normal((count, len(posterior.points)), posterior.points, generator)
    root: Tensor = torch.linalg.cholesky(dense_covariance(posterior))
    return posterior.mean + noise @ root.T


def sample_pathwise(posterior: Posterior, count: int, generator: torch.Generator) -> Tensor:
    """Random Fourier features and Matheron's rule (Wilson et al. 2020); linear time and memory.

    The draws of one call share their frequencies. BoTorch's sampler is not used because it
    takes no generator.
    """
    if not isinstance(posterior, RBFPosterior):
        raise InputError("the pathwise sampler serves only the ALEBO GP; use ciq or cholesky")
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
    update = posterior.given.solve(misfit.T).T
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


class ThompsonSampling(Acquisition):
    """Each pick is the highest point of one function, drawn jointly over the available candidates.

    `sampler` is "ciq" or "cholesky", which serve every GP, or "pathwise", for the ALEBO GP.
    """

    batch = "greedy"

    def __init__(self, sampler: str = "ciq") -> None:
        if sampler not in BY_NAME:
            raise InputError(f"there is no sampler {sampler!r}; use {', '.join(BY_NAME)}")
        self.sampler = sampler

    def scorer(self, belief: Belief, count: int, generator: torch.Generator) -> Scorer:
        check_pool_size(self.sampler, len(belief.fitted.x))
        functions = belief.fitted.draws(count, BY_NAME[str(self.sampler)], generator)
        return lambda rows, pending: (rows, next(functions)(rows))
