"""The probability that the pool still holds a better candidate than any measured so far."""

from dataclasses import replace

import torch
from torch import Tensor

from matexplore import draws
from matexplore.search.models.marginals import CHANCE_OF_NO_FLOOR, Marginals
from matexplore.search.models.posterior import JITTER
from matexplore.search.objective import Objective
from matexplore.search.outcome_models import Models

_JOINT = 512  # candidates that are drawn together
_DRAWS = 512  # for each factor, which gives the probability to within 0.015
_CHUNK = 1 << 17
# Equally likely factors on every sd. The answer turns on the tails of a whole pool, and a few dozen
# values do not tell how heavy those are. experiments/search/laboratory.py checks the calibration.
_SD_FACTORS = 0.6, 1.0, 1.7


def chance_of_better(models: Models, margin: float, generator: torch.Generator) -> float:
    """The chance that an available or pending candidate is feasible and wins by `margin`.

    With several goals, it must join the front once its first loss is raised by `margin`.
    The likeliest candidates are drawn jointly, since neighbours succeed or fail together. The
    others count as independent, which errs toward going on.
    """
    problem = models.problem
    (rows,) = problem.available.index_fill(0, problem.pending, True).nonzero(as_tuple=True)
    if not len(rows):
        return 0.0
    chances = torch.cat([_chances(models, part, margin) for part in rows.split(_CHUNK)], dim=1)
    likeliest = chances.mean(0).topk(min(len(rows), _JOINT)).indices
    none_of_the_rest = (-chances.index_fill(1, likeliest, 0)).log1p().sum(1).exp()
    rows = rows[likeliest]

    losses = torch.stack(
        [_drawn_losses(objective, rows, generator) for objective in models.objectives], dim=-1
    )
    if problem.goal.counts_hits and len(problem.goals) == 1:
        is_better = losses[..., 0] == 0
    else:
        losses[..., 0] += margin
        is_better = losses.isfinite().all(-1)
        for member in losses.new_tensor(models.front):
            is_better &= (losses < member).any(-1)
    successes = is_better * models.log_feasibility(rows).exp()  # (factors, draws, rows)
    none_of_the_likeliest = (1 - successes).prod(-1).mean(-1)
    return float(1 - (none_of_the_rest * none_of_the_likeliest).mean())


def _chances(models: Models, rows: Tensor, margin: float) -> Tensor:
    """(factors, rows): each candidate's chance of being feasible and better, by sd factor."""
    forecasts = {objective.name: objective.model.forecast(rows) for objective in models.objectives}

    def widened(factor: float) -> dict[str, Marginals]:
        return {
            name: replace(forecast, sd=factor * forecast.sd) for name, forecast in forecasts.items()
        }

    logs = [models.log_chance_of_better(widened(factor), margin) for factor in _SD_FACTORS]
    return (torch.stack(logs) + models.log_feasibility(rows)).exp()


def _drawn_losses(objective: Objective, rows: Tensor, generator: torch.Generator) -> Tensor:
    """(factors, draws, rows): losses drawn from the forecasts, jointly if the model allows it."""
    forecast = objective.model.forecast(rows)
    scores = draws.normal((_DRAWS, len(rows)), forecast.mean, generator)
    if (covariance := objective.model.covariance(rows)) is not None:
        matrix = covariance.rows(torch.arange(len(rows), device=rows.device))
        matrix.diagonal().add_(covariance.noise)
        # Unlike a Cholesky factor, this takes the rounding errors of a model in float32.
        eigenvalues, vectors = torch.linalg.eigh(matrix)
        root = vectors * eigenvalues.clamp(min=JITTER * eigenvalues.mean()).sqrt() @ vectors.T
        scores = scores @ torch.nn.functional.normalize(root, dim=0, eps=1e-150)
    factors = scores.new_tensor(_SD_FACTORS)[:, None, None]
    values = replace(forecast, warp=forecast.warp.without_floor()).value(factors * scores)
    draws_without_floor = int(CHANCE_OF_NO_FLOOR * _DRAWS)
    values[:, draws_without_floor:].clamp_(min=forecast.warp.floor)
    return objective.goal.losses(values)
