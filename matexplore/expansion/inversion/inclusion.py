"""Each cluster's probability of belonging to the expansion, by Gibbs sampling over subsets.

The best subset may be one of many that fit about as well. The model is Zellner's g-prior on the
ECIs, with g integrated over a grid, and every number of terms equally likely. A chain has a fixed
number of places, each empty or holding a cluster, and redraws one of them given the others.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from matexplore import draws, linalg
from matexplore.expansion.inversion.model_size import subset_cost
from matexplore.expansion.inversion.problem import InversionProblem, independent_columns
from matexplore.expansion.inversion.result import Fit
from matexplore.expansion.inversion.sparse import gains
from matexplore.expansion.inversion.stack import Gram

_CHAINS = 32
_SWEEPS = 8  # over all places of a chain
_BURN_IN_SWEEPS = 2
_SPARE_PLACES = 8  # at least, beyond the terms of the chosen subset


def with_probabilities(
    fit: Fit, problem: InversionProblem, starts: Sequence[list[int]], generator: torch.Generator
) -> Fit:
    """The fit with `probability`, and with error bars that cover the competing subsets' ECIs too.

    The chains begin at `starts`, which are subsets of several sizes.
    """
    terms = len(fit.support) - len(problem.fixed) - len(problem.confounded)
    places = min(terms + max(_SPARE_PLACES, terms // 2), problem.most_terms)
    chains = _Chains(
        problem, _first_subsets(problem, starts, terms=terms, places=places), generator
    )

    # The chains' ECIs are those of unit columns, with one more entry for an empty place.
    column_lengths = problem.X.norm(dim=0).clamp(min=1e-300)
    fitted_eci = torch.cat([fit.eci * column_lengths, fit.eci.new_zeros(1)])
    inclusions = torch.zeros_like(fitted_eci)
    squared_errors = torch.zeros_like(fitted_eci)
    sample_count = 0
    for step in range(_SWEEPS * places):
        eci, variances = chains.fit_and_redraw_g()
        if step >= _BURN_IN_SWEEPS * places:
            columns = chains.subsets.flatten()
            all_eci = eci.new_zeros(_CHAINS, len(fitted_eci)).scatter_(1, chains.subsets, eci)
            deviations = (all_eci - fitted_eci).square().sum(0)
            squared_errors += deviations.index_add_(0, columns, variances.flatten())
            inclusions += columns.bincount(minlength=len(inclusions))
            sample_count += _CHAINS
        chains.redraw_place(step % places)

    probability = inclusions[:-1] / max(sample_count, 1)
    probability[problem.fixed + problem.confounded] = 1
    sd = (squared_errors[:-1] / max(sample_count, 1)).sqrt() / column_lengths
    is_chosen = torch.zeros_like(sd, dtype=torch.bool).index_fill_(0, fit.support, True)
    is_candidate = problem.X.any(0)
    averaged_sd = sd.maximum(fit.sd).where(is_chosen & is_candidate, fit.sd)
    return replace(fit, probability=probability, averaged_sd=averaged_sd)


def _first_subsets(
    problem: InversionProblem, starts: Sequence[list[int]], *, terms: int, places: int
) -> Tensor:
    """(chains, places): the `starts` that are nearest in size to `terms`, padded and repeated."""
    empty = problem.X.shape[1]
    short_enough = [subset for subset in starts if len(subset) <= places]
    nearest = sorted(short_enough, key=lambda subset: abs(len(subset) - terms))[: _CHAINS // 2]
    rows = []
    for subset in nearest:
        # The longer subsets of GA and VCX may hold a column that the others span.
        columns, _ = independent_columns(problem.X, subset)
        rows.append(columns + [empty] * (places - len(columns)))
    return torch.tensor([rows[chain % len(rows)] for chain in range(_CHAINS)], device="cpu")


class _Chains:
    """The state of the Gibbs chains: subsets: (chains, places), and g: (chains, 1).

    An empty place holds the number `empty`, that of an added column of zeros.
    """

    def __init__(
        self, problem: InversionProblem, subsets: Tensor, generator: torch.Generator
    ) -> None:
        self.problem = problem
        self.subsets = subsets
        self.generator = generator
        self.empty = problem.X.shape[1]
        self.gram = Gram(torch.column_stack([problem.X, torch.zeros_like(problem.y)])[None])
        self.moments = problem.y @ self.gram.X[0]
        self.g_grid = torch.logspace(0, 13, steps=53, dtype=torch.float64, device="cpu")
        self.g = self.g_grid.new_full((_CHAINS, 1), float(problem.freedom))
        # A subset's prior is shared among the ways to put it into the places.
        places = subsets.shape[1]
        log_priors = [
            math.lgamma(places - size + 1) - subset_cost(len(problem.candidates), size)
            for size in range(places + 1)
        ]
        self.log_prior_by_size = self.g_grid.new_tensor(log_priors)

    def fit_and_redraw_g(self) -> tuple[Tensor, Tensor]:
        """Draw g given each subset. Returns the subsets' ECIs and variances: (chains, places)."""
        inverse_root = linalg.lower_inverse(self._gram_root())
        whitened = inverse_root @ self.moments[self.subsets, None]
        sizes = self._sizes()
        squares = self.problem.total - whitened.square().sum(1)
        self.g = self.g_grid[self._draw(self._log_posterior(squares, sizes, self.g_grid)), None]
        eci = (inverse_root.mT @ whitened)[..., 0]
        freedom = self.problem.freedom - sizes
        return eci, inverse_root.square().sum(1) * squares.clamp(min=0) / freedom

    def redraw_place(self, place: int) -> None:
        """Draw a column, or none, for this place of each chain, given g and its other places."""
        self.subsets[:, place] = self.empty
        moments = self.moments[self.subsets, None]
        whitened = torch.linalg.solve_triangular(self._gram_root(), moments, upper=False)
        squares = self.problem.total - whitened.square().sum(1)
        sizes = self._sizes()
        squares_with_column = squares - gains(self.gram, self.moments[None], self.subsets[None])[0]
        log_odds = self._log_posterior(squares_with_column, sizes + 1, self.g)
        log_odds = log_odds.nan_to_num(-torch.inf)
        log_odds[:, self.empty] = self._log_posterior(squares, sizes, self.g)[:, 0]
        self.subsets[:, place] = self._draw(log_odds)

    def _log_posterior(self, squares: Tensor, sizes: Tensor, g: Tensor) -> Tensor:
        """(N - k)/2 log(1 + g) - N/2 log(T + g R) + log prior, up to a constant.

        N is the degrees of freedom, k the size, and T and R the total and residual squares.
        """
        freedom = self.problem.freedom
        misfit = self.problem.total + g * squares.clamp(min=self.problem.floor)
        log_likelihood = (freedom - sizes) / 2 * g.log1p() - freedom / 2 * misfit.log()
        return log_likelihood + self.log_prior_by_size[sizes]

    def _draw(self, log_odds: Tensor) -> Tensor:
        """(chains,): one draw from each categorical distribution in log_odds: (chains, any)."""
        cumulative = log_odds.softmax(1).cumsum(1)
        uniform = draws.uniform((_CHAINS, 1), log_odds, self.generator)
        return torch.searchsorted(cumulative, uniform * cumulative[:, -1:])[:, 0]

    def _gram_root(self) -> Tensor:
        return linalg.cholesky(self.gram.within(self.subsets[None])[0])

    def _sizes(self) -> Tensor:
        return (self.subsets < self.empty).sum(1, keepdim=True)
