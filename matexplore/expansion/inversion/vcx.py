"""The variational cluster expansion, VCX (Arnold 2010, Eqs. 10 to 12), with backward reduction."""

import math

import torch
from torch import Tensor

from matexplore.expansion.inversion.model_size import description_length, size_by_evidence
from matexplore.expansion.inversion.problem import InversionProblem, SearchPath
from matexplore.expansion.inversion.ridge_regression import gram_root, hat_factor, held_out, ridge
from matexplore.optimize import minimize

# log w^2, in units of a column's mean square. From much weaker weights VCX stays in a dense
# solution, and from any one start it may lose a true cluster early.
_STARTS = (0.0, -2.0, -4.0)
_LOWEST, _HIGHEST = -22.0, 8.0
_FIRST_STEPS, _STEPS = 20, 6
_SMALL = 16  # above this many terms, the weights are tuned anew only when a fifth have gone
_LARGE = 150  # above this many, a twentieth go at once
_CHUNK_ENTRIES = 1 << 22


def variational_path(problem: InversionProblem, pool: Tensor) -> SearchPath:
    """Of the reductions of pool: (terms,) from a few starts, that with the likeliest expansion."""

    def best_length(path: SearchPath) -> float:
        terms = size_by_evidence(problem, path.squares)
        return description_length(problem, terms, path.squares[terms])

    return min((_reduce(problem, pool, start) for start in _STARTS), key=best_length)


def _reduce(problem: InversionProblem, pool: Tensor, start: float) -> SearchPath:
    """Tune a weight for each column, and drop the columns one by one."""
    unit = problem.X[:, pool].square().sum(0).mean()
    logs, tuned_at = problem.X.new_full(pool.shape, start), math.inf
    steps: list[tuple[list[int], float, float]] = []
    while len(pool):
        X = problem.X[:, pool]
        if len(pool) <= max(_SMALL, 0.8 * tuned_at):
            logs = _tune(problem, X, unit, logs, _STEPS if steps else _FIRST_STEPS)
            tuned_at = len(pool)
        penalty = unit * logs.exp()
        excess = float(penalty @ ridge(X, problem.y, penalty).square()) / len(X)
        steps.append((sorted(pool.tolist()), float(problem.error(X, penalty)), excess))
        # Of equals the last goes, which is the least compact.
        going = len(pool) - 1 - errors_without(problem, X, penalty).flip(0).argsort(stable=True)
        count = len(pool) // 20 if len(pool) > _LARGE else 1
        steps += [(sorted(pool[going[n:]].tolist()), math.nan, math.nan) for n in range(1, count)]
        kept = going[count:].sort().values
        pool, logs = pool[kept], logs[kept]
    steps.append(([], float(problem.error(problem.X[:, :0])), 0.0))
    supports, errors, penalties = map(list, zip(*reversed(steps), strict=True))
    return SearchPath(supports, errors, list(map(problem.squares, supports)), penalties)


def errors_without(problem: InversionProblem, X: Tensor, penalty: Tensor) -> Tensor:
    """(terms,): the prediction error with each column of X left out, by rank-one downdates."""
    factor, residual = hat_factor(X, problem.y, penalty, problem.basis)
    inverse = torch.cholesky_inverse(gram_root(X, penalty))
    influence = inverse @ X.T
    eci, rows, squares = influence @ problem.y, torch.cat([influence, residual[None]]), 0 * penalty
    for sets in problem.sets.split(max(_CHUNK_ENTRIES // (problem.sets.shape[1] * len(rows)), 1)):
        solved, own = held_out(factor, rows, sets), influence.T[sets]
        reach, errors = solved[..., :-1], solved[..., -1:]
        # The ECIs and the inverse Gram matrix's diagonal, of the fit made without each set.
        refitted, diagonal = eci - (own * errors).sum(1), inverse.diagonal() + (own * reach).sum(1)
        squares = squares + (errors + reach * (refitted / diagonal)[:, None]).square().sum((0, 1))
    return (squares / problem.sets.numel()).sqrt().nan_to_num(torch.inf, torch.inf)


def _tune(problem: InversionProblem, X: Tensor, unit: Tensor, logs: Tensor, steps: int) -> Tensor:
    """Eq. 11. The log of the error is minimised, so that exact data converge too."""

    def objective(point: Tensor) -> Tensor:
        squares = len(X) * problem.error(X, unit * point.exp()).square()
        share = (squares + problem.floor) / (problem.total + problem.floor)
        return len(X) / 2 * share.log().clamp(max=50)  # L-BFGS-B cannot take an infinity

    low, high = torch.full_like(logs, _LOWEST), torch.full_like(logs, _HIGHEST)
    return minimize(objective, logs, low, high, steps)[1]
