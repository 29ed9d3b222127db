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
_LARGE = 150  # above this many, a twentieth go at once


def variational_path(problem: InversionProblem, pool: Tensor, device: torch.device) -> SearchPath:
    """Of the reductions of pool: (terms,) from a few starts, that with the likeliest expansion."""
    orders, errors, penalties = _reduce(problem, pool, device)
    supports = [
        [sorted(order[:size]) for size in range(len(pool) + 1)] for order in orders.tolist()
    ]
    squares = np.array([list(map(problem.squares, path)) for path in supports])
    best = int(description_lengths(Stack.of([problem]), squares).min(1).argmin())
    errors[:, 0] = problem.error(problem.X[:, :0])
    penalties[:, 0] = 0
    return SearchPath(
        supports[best], errors[best].tolist(), squares[best].tolist(), penalties[best].tolist()
    )


def _reduce(
    problem: InversionProblem, pool: Tensor, device: torch.device
) -> tuple[Tensor, Tensor, Tensor]:
    """Tune a weight for each column, and drop the columns one by one, from all starts at once.

    Returns the columns, the last to go first: (starts, terms); and by the number of terms, the
    errors and Eq. 12's penalties: (starts, terms + 1).
    """
    unit = float(problem.X[:, pool].square().sum(0).mean())
    floor = problem.floor
    total = problem.total
    problem = problem.to(device)
    pools = upload(pool, device).expand(len(_STARTS), -1)
    logs = upload(np.array(_STARTS), device)[:, None].expand(pools.shape)
    errors, penalties = logs.new_full((2, len(_STARTS), len(pool) + 1), math.nan)
    gone = [pools[:, :0]]
    tuned_at = math.inf

    def misfit(points: Tensor) -> Tensor:
        """Eq. 11. The log of the error is minimised, so that exact data converge too."""
        squares = len(problem.y) * problem.error(X, unit * points.exp()).square()
        return len(problem.y) / 2 * ((squares + floor) / (total + floor)).log()

    while size := pools.shape[1]:
        X = problem.X.T[pools].mT
        if size <= max(_SMALL, 0.8 * tuned_at):
            ends = (torch.full_like(logs[0], end) for end in (_LOWEST, _HIGHEST))
            rounds = _FIRST_ROUNDS if size == len(pool) else _ROUNDS
            logs = minimize(by_autograd(misfit), logs, next(ends), next(ends), rounds)[1]
            tuned_at = size
        penalty = unit * logs.exp()
        errors[:, size] = problem.error(X, penalty)
        penalties[:, size] = (penalty * ridge(X, problem.y, penalty).square()).sum(1) / len(
            problem.y
        )
        # Of equals the last goes, which is the least compact.
        going = size - 1 - errors_without(problem, X, penalty).flip(1).argsort(stable=True)
        count = size // 20 if size > _LARGE else 1
        gone.append(pools.gather(1, going[:, :count]))
        kept = going[:, count:].sort().values
        pools = pools.gather(1, kept)
        logs = logs.gather(1, kept)
    return torch.cat(gone, dim=1).flip(1).cpu(), errors.cpu(), penalties.cpu()


def errors_without(problem: InversionProblem, X: Tensor, penalty: Tensor) -> Tensor:
    """(..., terms): the prediction error with each column of X: (..., structures, terms) left out,
    by rank-one downdates.
    """
    factor, residual = hat_factor(X, problem.y, penalty, problem.basis)
    inverse = linalg.inverse(gram_root(X, penalty))
    influence = inverse @ X.mT
    squares = 0 * penalty
    eci = influence @ problem.y
    rows = torch.cat([influence, residual[..., None, :]], dim=-2)
    step = chunk_entries(X.device) // (problem.sets.shape[1] * rows[..., 0].numel())
    for sets in problem.sets.split(max(step, 1)):
        solved = held_out(factor, rows, sets)
        own = influence.mT[..., sets, :]
        reach = solved[..., :-1]
        errors = solved[..., -1:]
        # The ECIs and the inverse Gram matrix's diagonal, of the fit made without each set.
        refitted = eci[..., None, :] - (own * errors).sum(-2)
        diagonal = inverse.diagonal(dim1=-2, dim2=-1)[..., None, :] + (own * reach).sum(-2)
        misses = errors + reach * (refitted / diagonal)[..., None, :]
        squares = squares + misses.square().sum((-2, -3))
    return (squares / problem.sets.numel()).sqrt().nan_to_num(torch.inf, torch.inf)
