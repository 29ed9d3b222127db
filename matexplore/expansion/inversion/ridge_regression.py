"""Weighted ridge (Arnold 2010, Eq. 10) and its cross-validation in closed form (Eq. 9).

Leading dimensions broadcast, so one call serves many subsets, weights or noise seeds. Use
float64: float32 cannot factorise a Gram matrix under a weak penalty.
"""

import math

import torch
from torch import Tensor

from matexplore import draws, linalg
from matexplore.devices import chunk_entries
from matexplore.errors import InputError

_JITTER = 1e-13  # of a column's own square, so that dependent columns need no special case
_PINNED = 1e-7  # a leverage this near to 1 means that nothing else predicts the structure


def ridge(X: Tensor, y: Tensor, penalty: Tensor | float = 0.0) -> Tensor:
    """The ECIs f: (..., clusters) that minimise |y - X f|^2 + sum(penalty f^2).

    X: (..., structures, clusters); y: (..., structures); penalty: (..., clusters), the paper's w^2
    """
    return torch.cholesky_solve(X.mT @ y[..., None], gram_root(X, penalty))[..., 0]


def prediction_error(
    X: Tensor,
    y: Tensor,
    penalty: Tensor | float = 0.0,
    sets: Tensor | None = None,
    fixed: Tensor | None = None,
) -> Tensor:
    """(...,): the RMS error of `ridge` on structures that it was not fitted to.

    sets: (sets, size), the rows left out together; by default each row alone
    fixed: (structures, columns), orthonormal and orthogonal to X and y, fitted with no penalty
    The error is infinite where leaving out a set leaves its prediction undetermined.
    """
    if sets is None:
        sets = torch.arange(y.shape[-1], device=y.device)[:, None]
    return held_out_error(*hat_factor(X, y, penalty, None), sets, fixed)


def held_out_error(factor: Tensor, residual: Tensor, sets: Tensor, fixed: Tensor | None) -> Tensor:
    """`prediction_error`, from the results of `hat_factor` without the `fixed` columns."""
    if sets.shape[1] == 1:  # only the leverages matter, which spares copying the factor
        free = 1 - torch.linalg.vecdot(factor, factor, dim=-2)
        free = free if fixed is None else free - fixed.square().sum(1)
        return _left_out(residual, free).index_select(-1, sets[:, 0]).square().mean(-1).sqrt()
    factor, room = _beside(factor, fixed), chunk_entries(factor.device) * residual.shape[-1]
    step = room // (sets.shape[1] * max(factor.numel(), residual.numel()))
    parts = (held_out(factor, residual[..., None, :], part) for part in sets.split(max(step, 1)))
    return (torch.stack([p.square().sum((-1, -2, -3)) for p in parts]).sum(0) / sets.numel()).sqrt()


def validation_sets(structures: int, size: int, count: int, generator: torch.Generator) -> Tensor:
    """(count, size): random sets of rows; more of them if that is needed to cover every row."""
    if not 1 <= size < structures or not 1 <= count * size <= 1e8:
        raise InputError(f"cannot leave out {count:,} sets of {size} from {structures} structures")
    per_round = math.ceil(structures / size)
    count = max(count, per_round)
    like = torch.empty(0, device=generator.device)
    shuffled = draws.uniform((math.ceil(count / per_round), structures), like, generator).argsort()
    # A round's last set is filled up from its first.
    rounds = torch.cat([shuffled, shuffled[:, : per_round * size - structures]], dim=1)
    return rounds.reshape(-1, size)[:count]


def gram_root(X: Tensor, penalty: Tensor | float) -> Tensor:
    """(..., clusters, clusters): the Cholesky factor of X^T X + diag(penalty)."""
    return jittered_root(X.mT @ X, penalty)


def jittered_root(gram: Tensor, penalty: Tensor | float) -> Tensor:
    """`gram_root`, from X^T X, which may be overwritten."""
    diagonal = gram.diagonal(dim1=-2, dim2=-1)
    added = penalty + _JITTER * max(gram.shape[-1] / 10, 1) * diagonal + (diagonal == 0)
    if added.shape != diagonal.shape or added.requires_grad:
        return linalg.cholesky(gram + torch.diag_embed(added))
    diagonal.add_(added)
    return linalg.cholesky(gram)


def hat_factor(
    X: Tensor, y: Tensor, penalty: Tensor | float, fixed: Tensor | None
) -> tuple[Tensor, Tensor]:
    """F: (..., columns, structures) with the hat matrix F^T F, and residuals: (..., structures)."""
    factor = torch.linalg.solve_triangular(gram_root(X, penalty), X.mT, upper=False)
    residual = y - (y[..., None, :] @ factor.mT @ factor)[..., 0, :]
    return _beside(factor, fixed), residual


def _beside(factor: Tensor, fixed: Tensor | None) -> Tensor:
    if fixed is None or not fixed.numel():
        return factor
    return torch.cat([factor, fixed.T.expand(*factor.shape[:-2], -1, -1)], dim=-2)


def _left_out(residuals: Tensor, free: Tensor) -> Tensor:
    """The errors of fits without one structure each. `free` is 1 less its leverage."""
    return (residuals / free.clamp(min=_PINNED)).where(free > _PINNED, torch.inf)


def held_out(factor: Tensor, rows: Tensor, sets: Tensor) -> Tensor:
    """(..., sets, size, m): (I - H_VV)^-1 times each set V's part of rows: (..., m, structures).

    For residuals, that gives the errors of a fit made without V.
    """
    parts = rows.mT[..., sets, :]
    if sets.shape[1] == 1:
        return _left_out(parts, 1 - factor.square().sum(-2)[..., sets, None])
    block = factor.mT.contiguous()[..., sets, :]
    identity = torch.eye(sets.shape[1], dtype=rows.dtype, device=rows.device)
    root, failed = torch.linalg.cholesky_ex(identity - block @ block.mT)
    sound = (failed == 0) & (root.diagonal(dim1=-2, dim2=-1).square().amin(-1) > _PINNED)
    sound = sound[..., None, None]
    return torch.cholesky_solve(parts, root.where(sound, identity)).where(sound, torch.inf)
