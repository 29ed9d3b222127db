"""Bayesian ridge with a prior variance for each cluster, set by maximum evidence.

The log of an ECI's prior variance is linear in the cluster's descriptors. If a few clusters
stand out by more than it costs to name them, they get a variance of their own, and their
aliases a small share of it, so that predictions are unsure where those differ.

The evidence is climbed by Newton steps on the average information (Gilmour et al. 1995).
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from matexplore import linalg
from matexplore.devices import upload
from matexplore.expansion.inversion.model_size import size_by_evidence, subset_cost
from matexplore.expansion.inversion.problem import (
    InversionProblem,
    independent_columns,
    threads_to_factor,
)
from matexplore.expansion.inversion.sparse import best_subsets
from matexplore.expansion.inversion.stack import Stack
from matexplore.optimize import Slope, minimize

_PRIOR_SD = 5.0  # of each coefficient: enough to keep those that the data ignore in range
_HIGHEST = 24.0  # log of a prior variance over the noise's, per unit of a column's square
_MOST_OUTSTANDING = 16  # clusters that may get a variance of their own
_ALIAS_SHARE = 0.01  # of that variance
_INTERCEPT_WIDENING = 4  # of its prior sd, since the signal-to-noise ratio may be anything
_INTERCEPT_START = 4
_OUTSTANDING_WIDENING = 4  # likewise, for the coefficient of the outstanding clusters
_MAX_COEFFICIENT = 30
_WIDE = 1.5  # with more clusters than this for each structure, the structures' matrix is factored
_ROUNDS = 60
_TOLERANCE = 1e-5


class Evidence(NamedTuple):
    """The prior that maximises a problem's evidence.

    loss: -log evidence, up to a constant that is the same for any columns beside the same
        fixed ones
    penalty: (clusters,), each column's for ridge; noise: a standard deviation
    """

    loss: float
    penalty: Tensor
    noise: float


class _Posterior(NamedTuple):
    """A batch of posteriors, with each ECI in units of its prior sd. H is the ECIs' hat matrix.

    squares: (batch,), the squared residuals plus the squared ECIs
    occam_penalty: (batch,), half the log determinant of I + X^T X
    eci, hat_diagonal: (batch, clusters); `hat` multiplies by H
    """

    squares: Tensor
    occam_penalty: Tensor
    eci: Tensor
    hat_diagonal: Tensor
    hat: Callable[[Tensor], Tensor]


def best_priors(
    problems: Sequence[InversionProblem], descriptors: Tensor, guess: Tensor, device: torch.device
) -> list[Evidence]:
    """For each problem the likelier of two priors: the smooth one, or one that singles out a few.

    descriptors: (clusters, any); guess: (clusters,), the log variances to start from
    """
    stack = Stack.of(problems)
    best = smooth_priors(stack, descriptors, guess, device)
    paths = best_subsets(
        stack, max_terms=_MOST_OUTSTANDING, unexplained=np.zeros(len(problems)), device=device
    )
    outstanding = {}
    for number, (problem, path) in enumerate(zip(problems, paths, strict=True)):
        if subset := path.supports[size_by_evidence(problem, path.squares)]:
            outstanding[number] = subset
    if not outstanding:
        return best

    pairs = [
        _singling_out(problems[number], subset, descriptors, guess)
        for number, subset in outstanding.items()
    ]
    alternatives = smooth_priors(
        Stack.of([problems[number] for number in outstanding]),
        descriptors=torch.stack([new_descriptors for new_descriptors, _ in pairs]),
        guess=torch.stack([new_guess for _, new_guess in pairs]),
        device=device,
    )
    for alternative, (number, subset) in zip(alternatives, outstanding.items(), strict=True):
        candidate_count = len(problems[number].candidates)
        cost_of_choice = subset_cost(candidate_count, len(subset)) + math.log(_MOST_OUTSTANDING)
        if alternative.loss + cost_of_choice < best[number].loss:
            best[number] = alternative
    return best


def _singling_out(
    problem: InversionProblem, subset: list[int], descriptors: Tensor, guess: Tensor
) -> tuple[Tensor, Tensor]:
    """Descriptors and a guess under which `subset` and its aliases have a variance of their own."""
    spanned = problem.spanned_by(subset)
    earliest, _ = independent_columns(problem.X, spanned)
    descriptors = pad(descriptors, (0, 1))
    descriptors[spanned] = 0
    descriptors[spanned, -1] = _OUTSTANDING_WIDENING
    guess = guess.clone()
    guess[spanned] = math.log(_ALIAS_SHARE)
    guess[earliest] = 0
    return descriptors, guess


def smooth_priors(
    stack: Stack, descriptors: Tensor, guess: Tensor, device: torch.device
) -> list[Evidence]:
    """Each problem's likeliest prior whose log variances are linear in the descriptors.

    `descriptors` and `guess` may be one for each problem.
    """
    problem_count, structure_count = stack.y.shape
    with_intercept = pad(descriptors, (1, 0), value=1.0).expand(problem_count, -1, -1)
    guesses = guess.expand(problem_count, -1)
    results = []
    with threads_to_factor(stack.X):
        for rows, part in stack.parts(structure_count * stack.X.shape[-1], device):
            design = upload(with_intercept[rows], device)
            results.append(_maximize_evidence(part, design, upload(guesses[rows], device)))
    return [
        Evidence(loss=float(row[0]), noise=float(row[1]), penalty=row[2:])
        for row in torch.cat(results).cpu()
    ]


def _maximize_evidence(stack: Stack, design: Tensor, guess: Tensor) -> Tensor:
    """(problems, 2 + clusters): the loss, the noise and the penalties at the evidence's peak.

    The log prior variances are guess + design @ c, softly capped at _HIGHEST. The noise has a
    closed form. With N degrees of freedom, the coefficients c minimise

        N/2 log(squares / total) + occam_penalty + sum(c^2 / prior variance of c) / 2

    where `squares` and `occam_penalty` are those of `_Posterior`.
    """
    sizes = stack.total, stack.floor, stack.freedom, stack.candidates
    total, floor, freedom, candidates = upload(np.array(sizes, dtype=float), design.device)
    column_square = (stack.X.square().sum((1, 2)) / candidates.clamp(min=1)).clamp(min=1e-300)
    X = stack.X / column_square.sqrt()[:, None, None]
    _, structure_count, cluster_count = X.shape
    if cluster_count > _WIDE * structure_count:
        posterior_given = _by_structures(X, stack.y)
    else:
        posterior_given = _by_clusters(X, stack.y)
    precision = torch.full_like(design[0, 0], _PRIOR_SD**-2)
    precision[:1] /= _INTERCEPT_WIDENING**2

    def below_cap(coefficients: Tensor) -> Tensor:
        return _HIGHEST - guess - (design @ coefficients[..., None])[..., 0]

    def prior_sds(coefficients: Tensor) -> Tensor:
        log_variances = _HIGHEST - softplus(below_cap(coefficients))
        return (log_variances / 2).exp()

    def objective(coefficients: Tensor) -> Slope:
        """The loss above, its gradient, and a Gauss-Newton estimate of its curvature."""
        squares, occam_penalty, eci, hat_diagonal, hat = posterior_given(prior_sds(coefficients))
        squares = squares + floor
        noise_precision = (freedom / squares)[:, None]
        loss = freedom / 2 * (squares / (total + floor)).log() + occam_penalty

        jacobian = design * below_cap(coefficients).sigmoid()[..., None]  # of the log variances
        gradient = ((hat_diagonal - noise_precision * eci.square())[:, None] @ jacobian)[:, 0] / 2
        gradient += precision * coefficients

        weighted = eci[..., None] * jacobian
        with_noise = eci[:, None] @ weighted  # the cross term, by which the noise is eliminated
        information = (
            weighted.mT @ hat(weighted) - with_noise.mT @ with_noise / squares[:, None, None]
        )
        # The gradient's term keeps a step short where the information is too small to be trusted.
        damping = (precision + gradient.abs() / 3).diag_embed()
        curvature = noise_precision[..., None] / 2 * information + damping
        return Slope(loss + coefficients.square() @ precision / 2, gradient, curvature)

    start = torch.zeros_like(design[:, 0])
    start[:, :1] += _INTERCEPT_START
    bound = torch.full_like(precision, _MAX_COEFFICIENT)
    loss, best = minimize(
        objective, start, low=-bound, high=bound, rounds=_ROUNDS, tolerance=_TOLERANCE
    )
    sds = prior_sds(best)
    noise = ((posterior_given(sds).squares + floor) / freedom).sqrt()
    penalties = column_square[:, None] / sds.square().clamp(min=1e-30)
    return torch.column_stack([loss, noise, penalties])


def _by_clusters(X: Tensor, y: Tensor) -> Callable[[Tensor], _Posterior]:
    """The posterior as a function of the prior sds, from a (clusters, clusters) factorisation."""
    gram = X.mT @ X
    moments = (y[:, None] @ X)[:, 0]

    def posterior(sds: Tensor) -> _Posterior:
        root = _cholesky_plus_identity((gram * sds[..., None]).mul_(sds[:, None]))
        inverse = linalg.inverse(root)
        whitened = torch.linalg.solve_triangular(root, (sds * moments)[..., None], upper=False)
        eci = torch.linalg.solve_triangular(root.mT, whitened, upper=True)[..., 0]
        # From the residuals themselves, as a difference of squares would lose nearly exact fits.
        residuals = y - (X @ (sds * eci)[..., None])[..., 0]
        return _Posterior(
            squares=residuals.square().sum(1) + eci.square().sum(1),
            occam_penalty=_log_volume(root),
            eci=eci,
            hat_diagonal=1 - inverse.diagonal(dim1=1, dim2=2),
            hat=lambda M: M - inverse @ M,
        )

    return posterior


def _by_structures(X: Tensor, y: Tensor) -> Callable[[Tensor], _Posterior]:
    """The same as `_by_clusters`, from a (structures, structures) factorisation."""

    def posterior(sds: Tensor) -> _Posterior:
        scaled = X * sds[:, None]
        root = _cholesky_plus_identity(scaled @ scaled.mT)
        X_and_y = torch.cat([scaled, y[..., None]], dim=2)
        whitened = torch.linalg.solve_triangular(root, X_and_y, upper=False)
        white_X = whitened[..., :-1]
        white_y = whitened[..., -1:]
        return _Posterior(
            squares=white_y.square().sum((1, 2)),
            occam_penalty=_log_volume(root),
            eci=(white_y.mT @ white_X)[:, 0],
            hat_diagonal=white_X.square().sum(1),
            hat=lambda M: white_X.mT @ (white_X @ M),
        )

    return posterior


def _cholesky_plus_identity(matrices: Tensor) -> Tensor:
    """The Cholesky factors of I + matrices, which are overwritten."""
    matrices.diagonal(dim1=1, dim2=2).add_(1)
    return linalg.cholesky(matrices)


def _log_volume(root: Tensor) -> Tensor:
    return root.diagonal(dim1=1, dim2=2).log().sum(1)
