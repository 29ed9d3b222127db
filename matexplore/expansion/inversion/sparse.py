"""Best-subset search: a beam for each number of terms, grown and pruned until none improves."""

import torch
from torch import Tensor

from matexplore.expansion.inversion.model_size import size_by_evidence, worth_growing
from matexplore.expansion.inversion.problem import DEPENDENT, InversionProblem, SearchPath

_WIDTH = 64
_SWEEPS = 4
_PATIENCE = 8  # sizes searched past the best so far


def best_subsets(problem: InversionProblem, most: int) -> SearchPath:
    """The subsets with the least residual, up to `most` terms or well past the best size."""
    X = problem.unit_columns[:, problem.candidates]
    moments = problem.y @ X
    beams = [(problem.candidates.new_empty(1, 0), X.new_tensor([problem.total]))]

    def best() -> list[float]:
        return [float(squares[0]) for _, squares in beams]

    for _ in range(_SWEEPS):
        before, size = best(), 0
        while size < most and (size + 1 < len(beams) or worth_growing(problem, best(), _PATIENCE)):
            grown = _grow(X, moments, *beams[size])
            if not len(grown[0]):
                break
            size += 1
            beams[size : size + 1] = [_merge(problem, grown, *beams[size : size + 1])]
        for larger in range(size, 1, -1):
            pruned = _prune(X, moments, *beams[larger])
            beams[larger - 1] = _merge(problem, pruned, beams[larger - 1])
        settled = size_by_evidence(problem, best()) + 3
        improved = (old - new for old, new in zip(before[:settled], best(), strict=False))
        if len(before) > 1 and max(improved) <= problem.floor:
            break
    return problem.path([problem.candidates[subsets[0]].tolist() for subsets, _ in beams])


def gains(X: Tensor, moments: Tensor, subsets: Tensor) -> Tensor:
    """(subsets, clusters): how far adding each column lowers the residual; -inf if it is no news.

    X: (structures, clusters), each column of unit length or zero; moments: (clusters,), y @ X
    """
    rows, root = _gram_rows(X, subsets)
    both = torch.cat([rows, moments[subsets, None]], dim=2)
    white = torch.linalg.solve_triangular(root, both, upper=False)
    columns, values = white[..., :-1], white[..., -1:]
    new = 1 - columns.square().sum(1)
    gain = (moments - (values.mT @ columns)[:, 0]).square() / new
    return gain.where(new > 10 * DEPENDENT, -torch.inf)


def _gram_rows(X: Tensor, subsets: Tensor) -> tuple[Tensor, Tensor]:
    """The subsets' rows (beam, size, clusters) of the Gram matrix, and their Cholesky factors."""
    used, where = subsets.unique(return_inverse=True)
    rows = (X[:, used].T @ X)[where]
    own = rows.gather(2, subsets[:, None].expand(-1, subsets.shape[1], -1))
    own.diagonal(dim1=1, dim2=2).fill_(1)
    return rows, torch.linalg.cholesky_ex(own).L


def _grow(X: Tensor, moments: Tensor, subsets: Tensor, squares: Tensor) -> tuple[Tensor, Tensor]:
    left = (squares[:, None] - gains(X, moments, subsets)).flatten()
    left, chosen = left.topk(min(4 * _WIDTH, int(left.isfinite().sum())), largest=False)
    return torch.cat([subsets[chosen // len(moments)], chosen[:, None] % len(moments)], 1), left


def _prune(X: Tensor, moments: Tensor, subsets: Tensor, squares: Tensor) -> tuple[Tensor, Tensor]:
    inverse, size = torch.cholesky_inverse(_gram_rows(X, subsets)[1]), subsets.shape[1]
    eci = (inverse @ moments[subsets, None])[..., 0]
    left = squares[:, None] + eci.square() / inverse.diagonal(dim1=1, dim2=2)
    others = ~torch.eye(size, dtype=torch.bool, device=X.device)
    return subsets[:, None].expand(-1, size, -1)[:, others].reshape(-1, size - 1), left.flatten()


def _merge(problem: InversionProblem, *beams: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    """The best of the beams. Equal residuals mean one subset or its aliases: one is kept."""
    subsets, squares = map(torch.cat, zip(*beams, strict=True))
    squares, order = squares.nan_to_num(torch.inf).sort(stable=True)
    distinct = squares.diff(prepend=squares.new_tensor([-torch.inf])) > problem.floor
    return subsets[order[distinct][:_WIDTH]], squares[distinct][:_WIDTH]
