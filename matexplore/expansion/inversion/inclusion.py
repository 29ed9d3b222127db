"""Each cluster's probability of belonging to the expansion, by Gibbs sampling over subsets.

The best subset may be one of many that fit about as well. The model is Zellner's g-prior on the
ECIs, with g integrated over a grid, and every number of terms equally likely. A chain has a fixed
number of places, each empty or holding a cluster, and redraws one of them given the others.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch

from matexplore import draws, linalg
from matexplore.expansion.inversion.model_size import subset_cost
from matexplore.expansion.inversion.problem import InversionProblem, independent_columns
from matexplore.expansion.inversion.result import Fit
from matexplore.expansion.inversion.sparse import gains
from matexplore.expansion.inversion.stack import Gram

_CHAINS = 32
_SWEEPS = 8
_SPARE_PLACES = 8


def with_probabilities(
    fit: Fit, problem: InversionProblem, starts: Sequence[list[int]], generator: torch.Generator
) -> Fit:
    """With `probability`, and with error bars that cover the competing subsets' ECIs too.

    The chains begin at `starts`, which are subsets of several sizes.
    """
    blank = problem.X.shape[1]
    free = problem.freedom
    count = len(problem.candidates)
    terms = len(fit.support) - len(problem.fixed) - len(problem.confounded)
    places = min(terms + max(_SPARE_PLACES, terms // 2), problem.most_terms)
    gram = Gram(torch.column_stack([problem.X, 0 * problem.y])[None])
    moments = problem.y @ gram.X[0]
    lengths = problem.X.norm(dim=0).clamp(min=1e-300)
    nearest = sorted((s for s in starts if len(s) <= places), key=lambda s: abs(len(s) - terms))
    # The longer subsets of GA and VCX may hold a column that the others span.
    usable = [independent_columns(problem.X, s)[0] for s in nearest[: _CHAINS // 2]]
    subsets = torch.tensor(
        [[*(s := usable[n % len(usable)]), *[blank] * (places - len(s))] for n in range(_CHAINS)],
        device="cpu",
    )
    # Of a subset of each size, shared among the ways to put it into the places.
    priors = torch.tensor(
        [math.lgamma(places - k + 1) - subset_cost(count, k) for k in range(places + 1)],
        dtype=torch.float64,
        device="cpu",
    )
    levels = torch.logspace(0, 13, 53, dtype=torch.float64, device="cpu")
    g = torch.full((_CHAINS, 1), float(free), dtype=torch.float64, device="cpu")

    def log_posterior(squares: torch.Tensor, size: torch.Tensor, g: torch.Tensor) -> torch.Tensor:
        misfit = problem.total + g * squares.clamp(min=problem.floor)
        return (free - size) / 2 * g.log1p() - free / 2 * misfit.log() + priors[size]

    def drawn(logs: torch.Tensor) -> torch.Tensor:
        bounds = logs.softmax(1).cumsum(1)
        luck = draws.uniform((_CHAINS, 1), logs, generator) * bounds[:, -1:]
        return torch.searchsorted(bounds, luck)[:, 0]

    tallies = problem.y.new_zeros(blank + 1)
    spreads = problem.y.new_zeros(blank + 1)
    kept = 0
    chosen = torch.cat([fit.eci * lengths, fit.eci.new_zeros(1)])
    for step in range(_SWEEPS * places):
        half = linalg.lower_inverse(linalg.cholesky(gram.within(subsets[None])[0]))
        white = half @ moments[subsets, None]
        size = (subsets < blank).sum(1, keepdim=True)
        squares = problem.total - white.square().sum(1)
        g = levels[drawn(log_posterior(squares, size, levels)), None]
        if step >= 2 * places:
            ecis = chosen.new_zeros(_CHAINS, blank + 1).scatter_(
                1, subsets, (half.mT @ white)[..., 0]
            )
            variances = half.square().sum(1) * squares.clamp(min=0) / (free - size)
            spreads += (
                (ecis - chosen)
                .square()
                .sum(0)
                .index_add_(0, subsets.flatten(), variances.flatten())
            )
            tallies = tallies + subsets.flatten().bincount(minlength=blank + 1)
            kept = kept + _CHAINS
        subsets[:, step % places] = blank
        squares = _left(gram, moments, subsets, problem.total)
        size = (subsets < blank).sum(1, keepdim=True)
        more = gains(gram, moments[None], subsets[None])[0]
        logs = log_posterior(squares - more, size + 1, g).nan_to_num(-torch.inf)
        logs[:, blank] = log_posterior(squares, size, g)[:, 0]
        subsets[:, step % places] = drawn(logs)
    probability = tallies[:-1] / max(kept, 1)
    sd = (spreads[:-1] / max(kept, 1)).sqrt() / lengths
    probability[problem.fixed + problem.confounded] = 1
    is_chosen = torch.zeros_like(sd, dtype=torch.bool).index_fill_(
        0, fit.support, True
    ) & problem.X.any(0)
    return replace(
        fit, probability=probability, averaged_sd=sd.maximum(fit.sd).where(is_chosen, fit.sd)
    )


def _left(gram: Gram, moments: torch.Tensor, subsets: torch.Tensor, total: float) -> torch.Tensor:
    root = linalg.cholesky(gram.within(subsets[None])[0])
    white: torch.Tensor = torch.linalg.solve_triangular(root, moments[subsets, None], upper=False)
    return total - white.square().sum(1)
