"""The variational cluster expansion, VCX (Arnold 2010, Eqs. 10 to 12), with backward reduction."""

import math

import numpy as np
import torch
from torch import Tensor

from matexplore import linalg
from matexplore.devices import chunk_entries, upload
from matexplore.expansion.inversion.model_size import description_lengths
from matexplore.expansion.inversion.problem import InversionProblem, SearchPath
from matexplore.expansion.inversion.ridge_regression import gram_root, hat_factor, held_out, ridge
from matexplore.expansion.inversion.stack import Stack
from matexplore.optimize import by_autograd, minimize

# log w^2, in units of a column's mean square. From much weaker weights VCX stays in a dense
# solution, and from any one start it may lose a true cluster early.
_STARTS = (0.0, -2.0, -4.0)
_LOWEST = -22.0
_HIGHEST = 8.0
_FIRST_ROUNDS = 24
_ROUNDS = 7
_SMALL = 16  # above this many terms, the weights are tuned anew only when a fifth have gone
_RETUNE_AT = 0.8
_LARGE = 150  # above this many, a twentieth go at once
_TERMS_PER_DROP = 20


def variational_path(problem: InversionProblem, pool: Tensor, device: torch.device) -> SearchPath:
    """Reduce pool: (terms,) from a few starts, and keep the path with the likeliest expansion."""
    rankings, errors, penalties = _reduce(problem, pool, device)
    supports = []
    squares = []
    for ranking in rankings.tolist():
        path = [sorted(ranking[:size]) for size in range(len(pool) + 1)]
        supports.append(path)
        squares.append([problem.squares(support) for support in path])
    best = int(description_lengths(Stack.of([problem]), np.array(squares)).min(1).argmin())
    errors[:, 0] = problem.error(problem.X[:, :0])
    penalties[:, 0] = 0
    return SearchPath(
        supports=supports[best],
        errors=errors[best].tolist(),
        squares=squares[best],
        penalties=penalties[best].tolist(),
    )


def _reduce(
    problem: InversionProblem, pool: Tensor, device: torch.device
) -> tuple[Tensor, Tensor, Tensor]:
    """Tune a weight for each column, and drop the columns one by one, from all starts at once.

    Returns the columns, the last to go first: (starts, terms); and by the number of terms, the
    errors and Eq. 12's penalties: (starts, terms + 1).
    """
    column_square = float(problem.X[:, pool].square().sum(0).mean())
    floor = problem.floor
    total = problem.total
    problem = problem.to(device)
    pools = upload(pool, device).expand(len(_STARTS), -1)
    log_weights = upload(np.array(_STARTS), device)[:, None].expand(pools.shape)
    errors, penalties = log_weights.new_full((2, len(_STARTS), len(pool) + 1), math.nan)
    dropped = [pools[:, :0]]
    size_when_tuned = math.inf

    def misfit(points: Tensor) -> Tensor:
        """Eq. 11. The log of the error is minimised, so that exact data converge too."""
        squares = len(problem.y) * problem.error(X, column_square * points.exp()).square()
        return len(problem.y) / 2 * ((squares + floor) / (total + floor)).log()

    while (size := pools.shape[1]) > 0:
        X = problem.X.T[pools].mT
        if size <= max(_SMALL, _RETUNE_AT * size_when_tuned):
            _, log_weights = minimize(
                by_autograd(misfit),
                log_weights,
                low=torch.full_like(log_weights[0], _LOWEST),
                high=torch.full_like(log_weights[0], _HIGHEST),
                rounds=_FIRST_ROUNDS if size == len(pool) else _ROUNDS,
            )
            size_when_tuned = size
        penalty = column_square * log_weights.exp()
        errors[:, size] = problem.error(X, penalty)
        eci = ridge(X, problem.y, penalty)
        penalties[:, size] = (penalty * eci.square()).sum(1) / len(problem.y)
        # Of equals the last goes, which is the least compact.
        least_useful_first = (
            size - 1 - errors_without(problem, X, penalty).flip(1).argsort(stable=True)
        )
        count = size // _TERMS_PER_DROP if size > _LARGE else 1
        dropped.append(pools.gather(1, least_useful_first[:, :count]))
        kept = least_useful_first[:, count:].sort().values
        pools = pools.gather(1, kept)
        log_weights = log_weights.gather(1, kept)
    return torch.cat(dropped, dim=1).flip(1).cpu(), errors.cpu(), penalties.cpu()


def errors_without(problem: InversionProblem, X: Tensor, penalty: Tensor) -> Tensor:
    """(..., terms): the prediction error with each column of X: (..., structures, terms) left out,
    by rank-one downdates.
    """
    factor, residual = hat_factor(X, problem.y, penalty, problem.basis)
    inverse = linalg.inverse(gram_root(X, penalty))
    influence = inverse @ X.mT
    squares = torch.zeros_like(penalty)
    eci = influence @ problem.y
    rows = torch.cat([influence, residual[..., None, :]], dim=-2)
    step = chunk_entries(X.device) // (problem.sets.shape[1] * rows[..., 0].numel())
    for sets in problem.sets.split(max(step, 1)):
        solved = held_out(factor, rows, sets)
        set_influence = influence.mT[..., sets, :]
        held_out_influence = solved[..., :-1]
        errors = solved[..., -1:]
        # The ECIs and the inverse Gram matrix's diagonal, of the fit made without each set.
        refitted = eci[..., None, :] - (set_influence * errors).sum(-2)
        diagonal = inverse.diagonal(dim1=-2, dim2=-1)[..., None, :] + (
            set_influence * held_out_influence
        ).sum(-2)
        errors_without_column = errors + held_out_influence * (refitted / diagonal)[..., None, :]
        squares = squares + errors_without_column.square().sum((-2, -3))
    return (squares / problem.sets.numel()).sqrt().nan_to_num(nan=torch.inf, posinf=torch.inf)
