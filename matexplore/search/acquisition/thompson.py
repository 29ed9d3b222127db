"""Thompson sampling, and three ways to draw from a joint posterior: (count, candidates)."""

import torch
from torch import Tensor

from matexplore import draws
from matexplore.errors import InputError
from matexplore.search.acquisition.base import (
    Acquisition,
    Scorer,
    as_log_gains,
    random_scalarization,
)
from matexplore.search.acquisition.ciq import ciq_root_matmul
from matexplore.search.acquisition.pathwise import sample_pathwise, sample_pathwise_peak
from matexplore.search.goals import Maximize
from matexplore.search.method_options import check_pool_size
from matexplore.search.models.posterior import Posterior, Sampler, dense_covariance
from matexplore.search.outcome_models import Models


def sample_ciq(posterior: Posterior, count: int, generator: torch.Generator) -> Tensor:
    """Draw by contour integral quadrature: exact to a tolerance; quadratic time, linear memory."""
    noise = draws.normal((count, len(posterior.points)), posterior.points, generator)
    return posterior.mean + ciq_root_matmul(posterior, noise)


def sample_cholesky(posterior: Posterior, count: int, generator: torch.Generator) -> Tensor:
    """Draw with the Cholesky factor of the covariance: exact; cubic time and quadratic memory."""
    noise = draws.normal((count, len(posterior.points)), posterior.points, generator)
    root: Tensor = torch.linalg.cholesky(dense_covariance(posterior))
    return posterior.mean + noise @ root.T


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

    def scorer(self, models: Models, count: int, generator: torch.Generator) -> Scorer:
        check_pool_size(self.sampler, len(models.problem.available))
        sampler = BY_NAME[str(self.sampler)]
        if sampler is sample_pathwise and _only_the_peak_counts(models):
            sampler = sample_pathwise_peak
        objectives = models.objectives
        function_streams = [
            objective.model.draws(count, sampler, generator) for objective in objectives
        ]

        def scores(rows: Tensor, pending: Tensor) -> tuple[Tensor, Tensor]:
            scalarized = random_scalarization(models, generator)
            utilities = []
            for objective, stream in zip(objectives, function_streams, strict=True):
                function = next(stream)
                utilities.append(objective.utility(function(rows)))
            reached = scalarized(models.reached.unbind(1))
            return rows, as_log_gains(scalarized(utilities), reached) + models.log_weight(rows)

        return scores


def _only_the_peak_counts(models: Models) -> bool:
    """Whether the pick is the draw's highest point, so that its other values may be rough."""
    problem = models.problem
    is_plain = len(problem.outcomes) == 1 and not problem.constraints and problem.runs is None
    return is_plain and problem.goal == Maximize()
