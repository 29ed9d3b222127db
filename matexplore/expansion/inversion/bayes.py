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
_FEW = 16
_ALIAS_SHARE = 0.01
_ROUNDS = 60
_TOLERANCE = 1e-5


class Evidence(NamedTuple):
    """`loss` is -log evidence, up to a constant that is the same for any columns beside the same
    fixed ones. penalty: (clusters,), each column's for ridge.
    """

    loss: float
    penalty: Tensor
    noise: float


class _Posterior(NamedTuple):
    """With each ECI in units of its prior sd, for a batch. H is the ECIs' hat matrix.

    squares, volume: (batch,); eci, hat_diagonal: (batch, clusters); `hat` multiplies by H.
    """

    squares: Tensor
    volume: Tensor
    eci: Tensor
    hat_diagonal: Tensor
    hat: Callable[[Tensor], Tensor]


def best_priors(
    problems: Sequence[InversionProblem], descriptors: Tensor, guess: Tensor, device: torch.device
) -> list[Evidence]:
    """descriptors: (clusters, any); guess: (clusters,), the log variances to start from"""
    stack = Stack.of(problems)
    found = smooth_priors(stack, descriptors, guess, device)
    paths = best_subsets(stack, _FEW, np.zeros(len(problems)), device)
    rivals = {
        number: few
        for number, (problem, path) in enumerate(zip(problems, paths, strict=True))
        if (few := path.supports[size_by_evidence(problem, path.squares)])
    }
    if not rivals:
        return found
    designs = pad(descriptors, (0, 1)).repeat(len(rivals), 1, 1)
    guesses = guess.repeat(len(rivals), 1)
    for design, start, (number, few) in zip(designs, guesses, rivals.items(), strict=True):
        spanned = problems[number].spanned_by(few)
        design[spanned], design[spanned, -1] = 0, 4  # four times the usual coefficient's reach
        start[spanned] = math.log(_ALIAS_SHARE)
        start[independent_columns(problems[number].X, spanned)[0]] = 0
    others = smooth_priors(Stack.of([problems[n] for n in rivals]), designs, guesses, device)
    for other, (number, few) in zip(others, rivals.items(), strict=True):
        cost = subset_cost(len(problems[number].candidates), len(few)) + math.log(_FEW)
        if other.loss + cost < found[number].loss:
            found[number] = other
    return found


def smooth_priors(
    stack: Stack, descriptors: Tensor, guess: Tensor, device: torch.device
) -> list[Evidence]:
    """With no cluster singled out. `descriptors` and `guess` may be one for each problem."""
    (count, rows) = stack.y.shape
    width = stack.X.shape[-1]
    design = pad(descriptors, (1, 0), value=1.0).expand(count, -1, -1)
    fits = []
    with threads_to_factor(stack.X):
        for some, part in stack.parts(rows * width, device):
            start = upload(guess.expand(count, -1)[some], device)
            fits.append(_climb(part, upload(design[some], device), start))
    return [Evidence(float(row[0]), row[2:], float(row[1])) for row in torch.cat(fits).cpu()]


def _climb(stack: Stack, design: Tensor, guess: Tensor) -> Tensor:
    """(problems, 2 + clusters): the loss, the noise, which has a closed form, and the penalties."""
    sizes = stack.total, stack.floor, stack.freedom, stack.candidates
    total, floor, freedom, candidates = upload(np.array(sizes, dtype=float), design.device)
    unit = (stack.X.square().sum((1, 2)) / candidates.clamp(min=1)).clamp(min=1e-300)
    is_wide = stack.X.shape[2] > 1.5 * stack.X.shape[1]
    given = (_by_structures if is_wide else _by_clusters)(
        stack.X / unit.sqrt()[:, None, None], stack.y
    )
    precision = torch.full_like(design[0, 0], _PRIOR_SD**-2)
    precision[:1] /= 16  # the signal-to-noise ratio may be anything

    def room(coefficients: Tensor) -> Tensor:
        return _HIGHEST - guess - (design @ coefficients[..., None])[..., 0]

    def sds(coefficients: Tensor) -> Tensor:
        return ((_HIGHEST - softplus(room(coefficients))) / 2).exp()

    def objective(coefficients: Tensor) -> Slope:
        squares, volume, eci, hat_diagonal, hat = given(sds(coefficients))
        slopes = design * room(coefficients).sigmoid()[..., None]
        squares = squares + floor
        weight = (freedom / squares)[:, None]
        pulls = eci[..., None] * slopes
        value = freedom / 2 * (squares / (total + floor)).log() + volume
        gradient = ((hat_diagonal - weight * eci.square())[:, None] @ slopes)[:, 0] / 2
        along = eci[:, None] @ pulls
        information = pulls.mT @ hat(pulls) - along.mT @ along / squares[:, None, None]
        gradient += precision * coefficients
        # The last term keeps a step short where the information is too small to be trusted.
        curvature = (
            weight[..., None] / 2 * information + (precision + gradient.abs() / 3).diag_embed()
        )
        return Slope(value + coefficients.square() @ precision / 2, gradient, curvature)

    start = torch.zeros_like(design[:, 0])
    reach = torch.full_like(precision, 30)
    start[:, :1] += 4
    loss, best = minimize(objective, start, -reach, reach, _ROUNDS, _TOLERANCE)
    noise = ((given(sds(best)).squares + floor) / freedom).sqrt()
    return torch.column_stack([loss, noise, unit[:, None] / sds(best).square().clamp(min=1e-30)])


def _by_clusters(X: Tensor, y: Tensor) -> Callable[[Tensor], _Posterior]:
    gram = X.mT @ X
    moments = (y[:, None] @ X)[:, 0]

    def given(sds: Tensor) -> _Posterior:
        root = _root_beside_unit((gram * sds[..., None]).mul_(sds[:, None]))
        inverse = linalg.inverse(root)
        half = torch.linalg.solve_triangular(root, (sds * moments)[..., None], upper=False)
        eci = torch.linalg.solve_triangular(root.mT, half, upper=True)[..., 0]
        # From the residuals themselves, as a difference of squares would lose nearly exact fits.
        squares = (y - (X @ (sds * eci)[..., None])[..., 0]).square().sum(1) + eci.square().sum(1)
        diagonal = 1 - inverse.diagonal(dim1=1, dim2=2)
        return _Posterior(squares, _log_volume(root), eci, diagonal, lambda M: M - inverse @ M)

    return given


def _by_structures(X: Tensor, y: Tensor) -> Callable[[Tensor], _Posterior]:
    def given(sds: Tensor) -> _Posterior:
        scaled = X * sds[:, None]
        root = _root_beside_unit(scaled @ scaled.mT)
        both = torch.linalg.solve_triangular(
            root, torch.cat([scaled, y[..., None]], 2), upper=False
        )
        white = both[..., :-1]
        values = both[..., -1:]
        squares = values.square().sum((1, 2))
        eci = (values.mT @ white)[:, 0]
        diagonal = white.square().sum(1)
        return _Posterior(
            squares, _log_volume(root), eci, diagonal, lambda M: white.mT @ (white @ M)
        )

    return given


def _root_beside_unit(matrices: Tensor) -> Tensor:
    matrices.diagonal(dim1=1, dim2=2).add_(1)
    return linalg.cholesky(matrices)


def _log_volume(root: Tensor) -> Tensor:
    return root.diagonal(dim1=1, dim2=2).log().sum(1)
