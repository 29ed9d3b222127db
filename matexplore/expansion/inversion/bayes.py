"""Bayesian ridge with a prior variance for each cluster, set by maximum evidence.

The log of an ECI's prior variance is linear in the cluster's descriptors. If a few clusters
stand out by more than it costs to name them, they get a variance of their own, and their
aliases a small share of it, so that predictions are unsure where those differ.
"""

import math

import torch
from torch import Tensor

from matexplore.expansion.inversion.model_size import size_by_evidence, subset_cost
from matexplore.expansion.inversion.problem import InversionProblem, independent_columns
from matexplore.expansion.inversion.sparse import best_subsets
from matexplore.optimize import minimize

_PRIOR_SD = 5.0  # of each coefficient: enough to keep those that the data ignore in range
_HIGHEST = 24.0  # log of a prior variance over the noise's, per unit of a column's square
_FEW = 16
_ALIAS_SHARE = 0.01


def evidence_penalty(
    problem: InversionProblem, descriptors: Tensor, guess: Tensor
) -> tuple[Tensor, float]:
    """Each column's ridge penalty (clusters,), and the noise.

    descriptors: (clusters, any); guess: (clusters,), the log variances to start from
    """
    design = _design(descriptors)
    loss, penalty, noise = _fit(problem, design, guess)
    path = best_subsets(problem, min(_FEW, problem.most_terms))
    if few := path.supports[size_by_evidence(problem, path.squares)]:
        spanned, guess = problem.spanned_by(few), guess.clone()
        design = torch.nn.functional.pad(design, (0, 1))
        design[spanned, 1:], design[spanned, -1] = 0, 4  # four times the usual coefficient's reach
        guess[spanned] = math.log(_ALIAS_SHARE)
        guess[independent_columns(problem.X, spanned)[0]] = 0
        other = _fit(problem, design, guess)
        if other[0] + subset_cost(problem, len(few)) + math.log(_FEW) < loss:
            _, penalty, noise = other
    return penalty, noise


def log_evidence(problem: InversionProblem, descriptors: Tensor, guess: Tensor) -> float:
    """Up to a constant that is the same for any columns beside the same fixed ones."""
    if not len(problem.candidates) or problem.total <= problem.floor:
        return 0.0
    return -_fit(problem, _design(descriptors), guess)[0]


def _design(descriptors: Tensor) -> Tensor:
    return torch.nn.functional.pad(descriptors, (1, 0), value=1.0)


def _fit(problem: InversionProblem, design: Tensor, guess: Tensor) -> tuple[float, Tensor, float]:
    """-log evidence, the penalties and the noise, which is solved for in closed form."""
    unit = problem.X.square().sum() / len(problem.candidates)
    # Only the part of y in the span of X depends on the prior: at most min(rows, columns) numbers.
    basis, reduced = torch.linalg.qr(problem.X / unit.sqrt())
    inside = basis.T @ problem.y
    outside = (problem.y - basis @ inside).square().sum() + problem.floor
    identity = torch.eye(len(inside), dtype=inside.dtype, device=inside.device)

    def variances(coefficients: Tensor) -> Tensor:
        logs = guess + design @ coefficients
        return (_HIGHEST - torch.nn.functional.softplus(_HIGHEST - logs)).exp()

    def solve(coefficients: Tensor) -> tuple[Tensor, Tensor]:
        root = torch.linalg.cholesky(identity + reduced * variances(coefficients) @ reduced.T)
        white = torch.linalg.solve_triangular(root, inside[:, None], upper=False)
        return white.square().sum() + outside, root.diagonal().log().sum()

    def objective(coefficients: Tensor) -> Tensor:
        squares, volume = solve(coefficients)
        misfit = problem.freedom / 2 * (squares / (problem.total + problem.floor)).log()
        level = coefficients[0] / 4  # the signal-to-noise ratio may be anything
        return misfit + volume + (level**2 + coefficients[1:].square().sum()) / (2 * _PRIOR_SD**2)

    start = torch.zeros_like(design[0])
    start[0] = 4
    reach = torch.full_like(start, 30)
    loss, best = minimize(objective, start, -reach, reach, iterations=100)
    penalty = unit / variances(best).clamp(min=1e-30)
    return loss, penalty, math.sqrt(solve(best)[0] / problem.freedom)
