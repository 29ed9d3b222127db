"""The probability that the pool still holds a better candidate than any measured so far."""

import numpy as np
import torch
from torch import Tensor

from matexplore import draws
from matexplore.search.belief import Belief
from matexplore.search.merit import Merit
from matexplore.search.models.posterior import dense_covariance
from matexplore.search.surrogates import FittedGP

_JOINT, _DRAWS = 512, 96  # candidates, and draws from each member of a model
_CHUNK = 1 << 17


def chance_of_better(belief: Belief, margin: float, generator: torch.Generator) -> float:
    """That an available or pending candidate keeps the limits and beats the best by `margin`; or,
    with several goals, joins the front once the first goal's loss is raised by `margin`.

    The likeliest candidates are drawn jointly, since neighbours succeed or fail together. The
    others count as independent, which errs toward going on.
    """
    problem = belief.problem
    (rows,) = problem.available.index_fill(0, problem.pending, True).nonzero(as_tuple=True)
    if not len(rows):
        return 0.0
    chances = torch.cat([belief.outlook(part, margin).chance for part in rows.split(_CHUNK)])
    likeliest = chances.topk(min(len(rows), _JOINT)).indices
    rows, none_else = rows[likeliest], (-chances.index_fill(0, likeliest, 0)).log1p().sum().exp()
    losses = torch.stack([_drawn_losses(merit, rows, generator) for merit in belief.merits], -1)
    losses[..., 0] += margin
    if problem.goal.counts_hits and not problem.others:
        is_better = losses[..., 0] <= margin
    else:
        is_better = torch.ones_like(losses[..., 0], dtype=torch.bool)
        for member in losses.new_tensor(np.array(problem.front_losses)):
            is_better &= (losses < member).any(-1)
    log_none = (-(is_better * belief.limits(rows)[1].exp())).log1p().sum(1)
    return float(1 - none_else * log_none.exp().mean())


def _drawn_losses(merit: Merit, rows: Tensor, generator: torch.Generator) -> Tensor:
    """(draws, rows): with the forecast's means and sds, and the correlations of the members."""
    assert isinstance(merit.fitted, FittedGP)
    gp, forecast, scores = merit.fitted.gp, merit.fitted.forecast(rows), []
    levels = (torch.arange(6).to(forecast.mean) + 0.5) / 6
    members, counts = torch.searchsorted(gp.probabilities.cumsum(0), levels).unique(
        return_counts=True
    )
    for member, count in zip(members, counts.tolist(), strict=True):
        covariance = dense_covariance(gp.member(member[None]).joint(merit.fitted.x[rows]))
        covariance.diagonal().add_(gp.kernels.noise[member])
        root = torch.linalg.cholesky(covariance) / covariance.diagonal().sqrt()[:, None]
        scores.append(draws.normal((count * _DRAWS, len(rows)), root, generator) @ root.T)
    return merit.goal.losses(forecast.value(torch.cat(scores)))
