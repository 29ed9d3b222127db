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
_LEAST_SLACK = 1e-7  # of 1 - leverage; with less, nothing else predicts the structure
_MAX_SET_ENTRIES = 1e8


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
    factor, residual = hat_factor(X, y, penalty, fixed=None)
    return held_out_error(factor, residual, sets, fixed)


def held_out_error(factor: Tensor, residual: Tensor, sets: Tensor, fixed: Tensor | None) -> Tensor:
    """`prediction_error`, from the results of `hat_factor` without the `fixed` columns."""
    set_size = sets.shape[1]
    if set_size == 1:  # only the leverages matter, which spares copying the factor
        slack = 1 - torch.linalg.vecdot(factor, factor, dim=-2)
        if fixed is not None:
            slack = slack - fixed.square().sum(1)
        errors = _leave_one_out(residual, slack).index_select(-1, sets[:, 0])
        return errors.square().mean(-1).sqrt()

    factor = _with_fixed_rows(factor, fixed)
    entries_of_all_rows = set_size * max(factor.numel(), residual.numel())
    step = chunk_entries(factor.device) * residual.shape[-1] // entries_of_all_rows
    squares = [
        held_out(factor, residual[..., None, :], chunk).square().sum((-1, -2, -3))
        for chunk in sets.split(max(step, 1))
    ]
    return (torch.stack(squares).sum(0) / sets.numel()).sqrt()


def validation_sets(structures: int, size: int, count: int, generator: torch.Generator) -> Tensor:
    """(count, size): random sets of rows; more of them if that is needed to cover every row."""
    if not 1 <= size < structures or not 1 <= count * size <= _MAX_SET_ENTRIES:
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
    jitter = _JITTER * max(gram.shape[-1] / 10, 1) * diagonal
    added = penalty + jitter + (diagonal == 0)  # a column of zeros gets 1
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
    return _with_fixed_rows(factor, fixed), residual


def _with_fixed_rows(factor: Tensor, fixed: Tensor | None) -> Tensor:
    if fixed is None or not fixed.numel():
        return factor
    return torch.cat([factor, fixed.T.expand(*factor.shape[:-2], -1, -1)], dim=-2)


def _leave_one_out(residuals: Tensor, slack: Tensor) -> Tensor:
    """The errors of fits without one structure each. `slack` is 1 less its leverage."""
    return (residuals / slack.clamp(min=_LEAST_SLACK)).where(slack > _LEAST_SLACK, torch.inf)


def held_out(factor: Tensor, rows: Tensor, sets: Tensor) -> Tensor:
    """(..., sets, size, m): (I - H_VV)^-1 times each set V's part of rows: (..., m, structures).

    For residuals, that gives the errors of a fit made without V.
    """
    by_set = rows.mT[..., sets, :]
    if sets.shape[1] == 1:
        return _leave_one_out(by_set, 1 - factor.square().sum(-2)[..., sets, None])
    block = factor.mT.contiguous()[..., sets, :]
    identity = torch.eye(sets.shape[1], dtype=rows.dtype, device=rows.device)
    root, failed = torch.linalg.cholesky_ex(identity - block @ block.mT)
    is_determined = (failed == 0) & (
        root.diagonal(dim1=-2, dim2=-1).square().amin(-1) > _LEAST_SLACK
    )
    is_determined = is_determined[..., None, None]
    return torch.cholesky_solve(by_set, root.where(is_determined, identity)).where(
        is_determined, torch.inf
    )
