"""Thompson sampling, and three ways to draw from a joint posterior: (count, candidates)."""

from collections.abc import Callable

import torch
from torch import Tensor

from matexplore import draws
from matexplore.errors import InputError
from matexplore.search.acquisition.base import Acquisition, Scorer
from matexplore.search.acquisition.ciq import ciq_root_matmul
from matexplore.search.acquisition.pathwise import sample_pathwise_peak
from matexplore.search.belief import Belief
from matexplore.search.method_options import check_pool_size
from matexplore.search.models.posterior import Posterior, dense_covariance

Sampler = Callable[[Posterior, int, torch.Generator], Tensor]


def sample_ciq(posterior: Posterior, count: int, generator: torch.Generator) -> Tensor:
    """Exact to a set tolerance; quadratic time and linear memory."""
    noise = draws.normal((count, len(posterior.points)), posterior.points, generator)
    return posterior.mean + ciq_root_matmul(posterior, noise)


def sample_cholesky(posterior: Posterior, count: int, generator: torch.Generator) -> Tensor:
    """Exact; cubic time and quadratic memory."""
    noise = draws.normal((count, len(posterior.points)), posterior.points, generator)
    root: Tensor = torch.linalg.cholesky(dense_covariance(posterior))
    return posterior.mean + noise @ root.T


BY_NAME: dict[str, Sampler] = {
    "ciq": sample_ciq,
    "cholesky": sample_cholesky,
    "pathwise": sample_pathwise_peak,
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
